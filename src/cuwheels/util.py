"""Small helpers that every package uses: files, sizes and times, and text that is safe to show."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from cuwheels.errors import BadInput

MIB = 2**20
GIB = 2**30
SOURCE_DATE_EPOCH = 315532800  # 1980-01-01, the earliest date that a zip file can hold
PARTIAL_SUFFIX = ".partial"

# The most that is read from a file. Each is far above what real packages need.
MAX_TEXT_FILE = 4 * MIB
MAX_LOCK_FILE = 64 * MIB
MAX_METADATA_FILE = 128 * MIB
MAX_CACHE_ENTRY = 4 * GIB
MAX_PACK_INDEX = 512 * MIB
MAX_UNPACKED_SIZE = 32 * GIB
MAX_ARCHIVE_ENTRIES = 500_000
MAX_TOML_WORK = 5_000_000

# Text from a wheel or a log must not drive a terminal, or hide part of a page.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_state(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file's content may have."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@cache
def code_digest() -> str:
    """The digest of cuwheels' own code and tables, without its recipes and stacks."""
    files = []
    for directory, subdirectories, names in os.walk(Path(__file__).parent):
        subdirectories[:] = set(subdirectories) - {"data", "__pycache__"}
        files += [Path(directory, name) for name in names]
    return json_digest(list(map(file_digest, sorted(files))))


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


def refuse_oversized(name: object, entries: int, size: int) -> None:
    if entries > MAX_ARCHIVE_ENTRIES or size > MAX_UNPACKED_SIZE:
        raise BadInput(
            f"{name} holds more than {MAX_ARCHIVE_ENTRIES:,} entries "
            f"or {MAX_UNPACKED_SIZE // GIB} GiB.",
            "Check that it is the right file: no real package is this large.",
        )


def parse_size(text: str, option: str, least: int = 1) -> int:
    """Read a size such as 16G, in bytes. A number with no unit is in GiB."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(?:I?B)?|(B))?", text.strip().upper())
    size = -1
    if match:
        unit = match[2] or match[3] or "G"
        size = int(float(match[1]) * 1024 ** "BKMGT".index(unit))
    if size < least:
        raise BadInput(f"{option} {text} is not a size.", "Write it like 16G or 512M.")
    return size


def parse_duration(text: str) -> float:
    number = r"(\d{1,6}(?:\.\d+)?)"
    pattern = f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?"
    match = re.fullmatch(pattern, text.replace(" ", ""))
    total = 0.0
    if match:
        hours, minutes, seconds = map(float, match.groups("0"))
        total = 3600 * hours + 60 * minutes + seconds
    if not total:
        raise BadInput(f"--time-limit {text} is not a time.", "Write it like 5h30m, 90m or 600s.")
    return total


def format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    if minutes < 60:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"


def printable(text: str) -> str:
    return _CONTROLS.sub("?", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "?")


def indented(text: str) -> str:
    """Indent later lines, so that they cannot pass for lines of our own."""
    return printable(text).replace("\n", "\n    ")


def first_few(names: list[str], count: int = 3) -> str:
    listed = ", ".join(names[:count])
    if len(names) <= count:
        return listed
    return f"{listed} and {len(names) - count} more"


def without_logins(text: str) -> str:
    """Remove the user and password from every URL, since they may be a token."""
    return re.sub(r"//[^/\s]+@", "//", text)
