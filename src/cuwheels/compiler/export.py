"""Moving compile results between caches, as one tar file."""

import io
import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compiler.step_cache import STEP_KINDS, entry_name, shareable_entry, unpack_entry
from cuwheels.errors import BadInput
from cuwheels.util import MAX_CACHE_ENTRY, atomic_path, write_atomically

EXPORT_HEADER = {"cuwheels-cache": "1"}
# Nothing else is exported, and nothing else is ever written by an import.
_EXPORTED_ENTRY = re.compile(
    rf"({'|'.join(STEP_KINDS)})/[0-9a-f]{{2}}/(?P<key>[0-9a-f]{{64}})\.tar\.zst"
)


@dataclass
class ImportCounts:
    added: int = 0
    refused: int = 0


def export_results(cache: Cache, path: Path) -> int:
    """Write every entry that can be shared into one tar file, and return how many there were."""
    count = 0
    with atomic_path(path) as partial, tarfile.open(partial, "w", pax_headers=EXPORT_HEADER) as tar:
        for kind in STEP_KINDS:
            for entry in sorted(cache.directory(kind).glob("*/*")):
                name = f"{kind}/{entry.parent.name}/{entry.name}"
                match = _EXPORTED_ENTRY.fullmatch(name)
                if not match or entry.is_symlink():
                    continue
                with suppress(FileNotFoundError):  # pruned since it was listed
                    content = shareable_entry(match["key"], entry.read_bytes())
                    if content:
                        member = tarfile.TarInfo(name)
                        member.size = len(content)
                        tar.addfile(member, io.BytesIO(content))
                        count += 1
    return count


def import_results(cache: Cache, path: Path) -> ImportCounts:
    """Add the entries of an exported file, checking each against its key."""
    fix = (
        "Give a file that `cuwheels cache export` wrote. Whole entries before the fault were kept."
    )
    imported = ImportCounts()
    try:
        if _is_empty_export(path):
            return imported
        with tarfile.open(path) as tar:
            if not EXPORT_HEADER.items() <= tar.pax_headers.items():
                raise BadInput(f"{path} is not an exported cache of this format.", fix)
            for member in tar:
                is_entry = member.isfile() and member.size <= MAX_CACHE_ENTRY
                file = tar.extractfile(member) if is_entry else None
                if file and _store(member.name, file.read(), cache):
                    imported.added += 1
                else:
                    imported.refused += 1
    except (tarfile.TarError, EOFError, FileNotFoundError, IsADirectoryError) as error:
        raise BadInput(f"Cannot read {path}: {str(error).splitlines()[0]}", fix) from None
    return imported


def _is_empty_export(path: Path) -> bool:
    """tarfile cannot open what it writes for a header with no member."""
    empty = io.BytesIO()
    tarfile.open(fileobj=empty, mode="w", pax_headers=EXPORT_HEADER).close()
    return path.stat().st_size == empty.tell() and path.read_bytes() == empty.getvalue()


def _store(member: str, content: bytes, cache: Cache) -> bool:
    kind, _, name = member.partition("/")
    match = _EXPORTED_ENTRY.fullmatch(member)
    if not (match and name == entry_name(match["key"]) and unpack_entry(match["key"], content)):
        return False
    write_atomically(cache.directory(kind) / name, content)
    return True
