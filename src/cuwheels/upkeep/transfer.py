"""Moving compile results between caches, as one tar file."""

import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cuwheels import limits
from cuwheels.cache import Cache
from cuwheels.compile.step_cache import KINDS, entry_name, unpack_entry
from cuwheels.errors import BadInput
from cuwheels.files import atomic_path, write_atomically

HEADER = {"cuwheels-cache": "1"}
# Nothing else is exported, and nothing else is ever written by an import.
ENTRY = re.compile(rf"({'|'.join(KINDS)})/[0-9a-f]{{2}}/(?P<key>[0-9a-f]{{64}})\.tar\.zst")
# Files that hold these are valid, but ccache's keys could miss a changed input.
CCACHE_ENTRY = re.compile(r"ccache/([0-9a-f]/){2,4}[0-9a-z]{20,}[MR]?")


@dataclass
class Imported:
    added: int = 0
    refused: int = 0
    obsolete: int = 0


def export_results(cache: Cache, path: Path) -> int:
    """Return the number of entries. They are compressed already."""
    count = 0
    with atomic_path(path) as partial, tarfile.open(partial, "w", pax_headers=HEADER) as tar:
        for kind in KINDS:
            for entry in sorted(cache.folder(kind).glob("*/*")):
                name = f"{kind}/{entry.parent.name}/{entry.name}"
                if ENTRY.fullmatch(name) and not entry.is_symlink():
                    with suppress(FileNotFoundError):  # pruned since it was listed
                        tar.add(entry, name, recursive=False)
                        count += 1
    return count


def import_results(cache: Cache, path: Path) -> Imported:
    """Each entry is checked against its key."""
    fix = (
        "Give a file that `cuwheels cache export` wrote. Whole entries before the fault were kept."
    )
    imported = Imported()
    try:
        with tarfile.open(path) as tar:
            if not HEADER.items() <= tar.pax_headers.items():
                raise BadInput(f"{path} is not an exported cache of this format.", fix)
            for member in tar:
                is_entry = member.isfile() and member.size <= limits.CACHE_ENTRY
                file = tar.extractfile(member) if is_entry else None
                if CCACHE_ENTRY.fullmatch(member.name):
                    imported.obsolete += 1
                elif file and _store(member.name, file.read(), cache):
                    imported.added += 1
                else:
                    imported.refused += 1
    except (tarfile.TarError, EOFError, FileNotFoundError, IsADirectoryError) as error:
        raise BadInput(f"Cannot read {path}: {str(error).splitlines()[0]}", fix) from None
    return imported


def _store(member: str, content: bytes, cache: Cache) -> bool:
    kind, _, name = member.partition("/")
    match = ENTRY.fullmatch(member)
    if not (match and name == entry_name(match["key"]) and unpack_entry(match["key"], content)):
        return False
    write_atomically(cache.folder(kind) / name, content)
    return True
