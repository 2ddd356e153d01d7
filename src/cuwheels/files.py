"""Hashing files, and writing and removing them so that a crash leaves nothing half done."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SOURCE_DATE_EPOCH = 315532800  # 1980-01-01, the earliest date that a zip file can hold
PARTIAL_SUFFIX = ".partial"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_state(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file's content may have."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_script(path: Path, body: str) -> None:
    write_atomically(path, f"#!/bin/sh\n{body}\n".encode())
    path.chmod(0o755)


def remove_tree(path: Path) -> None:
    """Remove a tree if it exists, even with directories that its owner may not write or read."""
    if not path.exists():
        return
    with suppress(PermissionError):
        path.chmod(0o700)
    for top, directories, _ in os.walk(path):
        for directory in (Path(top, name) for name in directories):
            with suppress(PermissionError):
                if not directory.is_symlink():
                    directory.chmod(0o700)
    shutil.rmtree(path)
