"""The marker of an installed folder: which code filled it, and with what files."""

import inspect
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from cuwheels.files import file_digest, json_digest, write_atomically

MARKER = ".complete"
FORMAT = 2  # format 1 is an empty file


def code_digest(functions: Iterable[Callable[..., object]]) -> str:
    """Of the modules that define them, so that a fix to an installer reaches old caches."""
    return json_digest([file_digest(Path(inspect.getfile(each))) for each in functions])


def mark_complete(folder: Path, code: str) -> None:
    sizes = {}
    for top, folders, names in os.walk(folder):
        folders[:] = set(folders) - {"__pycache__"}  # Python rewrites these as it likes
        for path in (Path(top, name) for name in names):
            sizes[str(path.relative_to(folder))] = path.lstat().st_size
    marker = {"format": FORMAT, "code": code, "sizes": sizes}
    write_atomically(folder / MARKER, json.dumps(marker).encode())


def is_intact(folder: Path, code: str) -> bool:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        return marker["code"] == code and has_files(folder, marker["sizes"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def has_files(folder: Path, sizes: dict[str, int]) -> bool:
    """A purge of scratch space takes single files, and a full disk cuts them short."""
    try:
        return all(os.lstat(f"{folder}/{name}").st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError):
        return False
