"""Results of steps, stored by the digest of all that went in, and moved between caches as a tar."""

import io
import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import zstandard

from cuwheels import limits
from cuwheels.cache import Cache
from cuwheels.compiler.remote import RemoteCache
from cuwheels.compiler.wrapper.protocol import Files
from cuwheels.errors import BadInput
from cuwheels.files import atomic_path, json_digest, write_atomically

# Raise this only when the meaning of a key or an entry changes: it empties every user's cache.
KEY_FORMAT = 1
ENTRY_SUFFIX = ".tar.zst"
# The results of cicc and ptxas, and apart from them those that are quicker to make again.
STEP_KINDS = ("steps", "objects")
EXPORT_HEADER = {"cuwheels-cache": "1"}
# Nothing else is exported, and nothing else is ever written by an import.
_EXPORTED_ENTRY = re.compile(
    rf"({'|'.join(STEP_KINDS)})/[0-9a-f]{{2}}/(?P<key>[0-9a-f]{{64}})\.tar\.zst"
)
# Files that hold these are valid, but ccache's keys could miss a changed input.
_CCACHE_ENTRY = re.compile(r"ccache/([0-9a-f]/){2,4}[0-9a-z]{20,}[MR]?")


def step_key(tool_digest: str, identity: object) -> str:
    return json_digest({"format": KEY_FORMAT, "tool": tool_digest, "step": identity})


def pack_entry(key: str, files: Files) -> bytes:
    """Pack a result as a tar archive that names its key, in one checksummed zstd frame."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", pax_headers={"key": key}) as tar:
        for role, content in files.items():
            member = tarfile.TarInfo(role)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return zstandard.ZstdCompressor(write_checksum=True).compress(archive.getvalue())


def unpack_entry(key: str, entry: bytes) -> Files | None:
    """Return an entry's files, or None if it is damaged or belongs to another key."""
    with suppress(zstandard.ZstdError, tarfile.TarError):
        header = zstandard.get_frame_parameters(entry)
        if not header.has_checksum or header.content_size > limits.CACHE_ENTRY:
            return None
        # As a stream, so that a damaged header cannot ask for all that memory at once.
        frame = zstandard.ZstdDecompressor().decompressobj()
        with tarfile.open(fileobj=io.BytesIO(frame.decompress(entry)), mode="r:") as tar:
            if frame.eof and tar.pax_headers.get("key") == key:
                files = {m.name: tar.extractfile(m) for m in tar if m.isfile()}
                return {name: file.read() for name, file in files.items() if file}
    return None


def entry_name(key: str) -> str:
    return f"{key[:2]}/{key}{ENTRY_SUFFIX}"


def shared_name(kind: str, key: str) -> str:
    """An entry's name in a remote cache."""
    return f"{kind}-v{KEY_FORMAT}/{entry_name(key)}"


@dataclass(frozen=True)
class StepCache:
    """Results by key. A damaged entry counts as absent, and the next `put` replaces it."""

    directory: Path
    remote: RemoteCache | None = None
    kind: str = "steps"

    def get(self, key: str) -> Files | None:
        name = entry_name(key)
        path = self.directory / name
        with suppress(FileNotFoundError):
            if files := unpack_entry(key, path.read_bytes()):
                with suppress(OSError):
                    path.touch()  # pruning takes what was used longest ago
                if self.remote:
                    self.remote.upload(shared_name(self.kind, key), path, replace=False)
                return files
        if self.remote and (entry := self.remote.download(shared_name(self.kind, key))):
            if files := unpack_entry(key, entry):
                write_atomically(path, entry)
                return files
            self.remote.complain("it holds a damaged entry, whose step runs again")
        return None

    def put(self, key: str, files: Files) -> None:
        name = entry_name(key)
        write_atomically(self.directory / name, pack_entry(key, files))
        if self.remote:
            self.remote.upload(shared_name(self.kind, key), self.directory / name, replace=True)


@dataclass
class ImportCounts:
    added: int = 0
    refused: int = 0
    obsolete: int = 0


def export_results(cache: Cache, path: Path) -> int:
    """Write every entry into one tar file, and return how many there were."""
    count = 0
    with atomic_path(path) as partial, tarfile.open(partial, "w", pax_headers=EXPORT_HEADER) as tar:
        for kind in STEP_KINDS:
            for entry in sorted(cache.directory(kind).glob("*/*")):
                name = f"{kind}/{entry.parent.name}/{entry.name}"
                if _EXPORTED_ENTRY.fullmatch(name) and not entry.is_symlink():
                    with suppress(FileNotFoundError):  # pruned since it was listed
                        tar.add(entry, name, recursive=False)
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
                is_entry = member.isfile() and member.size <= limits.CACHE_ENTRY
                file = tar.extractfile(member) if is_entry else None
                if _CCACHE_ENTRY.fullmatch(member.name):
                    imported.obsolete += 1
                elif file and _store(member.name, file.read(), cache):
                    imported.added += 1
                else:
                    imported.refused += 1
    except (tarfile.TarError, EOFError, FileNotFoundError, IsADirectoryError) as error:
        raise BadInput(f"Cannot read {path}: {str(error).splitlines()[0]}", fix) from None
    return imported


def _is_empty_export(path: Path) -> bool:
    """tarfile cannot open what it writes for a header with no member."""
    tarfile.open(fileobj=(empty := io.BytesIO()), mode="w", pax_headers=EXPORT_HEADER).close()
    return path.stat().st_size == empty.tell() and path.read_bytes() == empty.getvalue()


def _store(member: str, content: bytes, cache: Cache) -> bool:
    kind, _, name = member.partition("/")
    match = _EXPORTED_ENTRY.fullmatch(member)
    if not (match and name == entry_name(match["key"]) and unpack_entry(match["key"], content)):
        return False
    write_atomically(cache.directory(kind) / name, content)
    return True
