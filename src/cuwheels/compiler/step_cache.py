"""The cache of steps: each result is stored under the digest of all its inputs."""

import io
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import zstandard

from cuwheels.compiler.wrapper.protocol import MANIFEST, Files
from cuwheels.util import MAX_CACHE_ENTRY, json_digest, write_atomically

if TYPE_CHECKING:  # it is slow to import, and `plan` needs only the names of entries
    from cuwheels.compiler.remote.store import RemoteCache

# Raise this only when the meaning of a key or an entry changes: it empties every user's cache.
KEY_FORMAT = 1
ENTRY_SUFFIX = ".tar.zst"
# "steps" has the results of cicc and ptxas. "objects" has the others, which are quicker to remake.
STEP_KINDS = ("steps", "objects")
_DEBUG_SECTION = b".debug_str\0"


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
        if not header.has_checksum or header.content_size > MAX_CACHE_ENTRY:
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


def owned_key(key: str, owner: str | None) -> str:
    """The key under which a package keeps a result to itself. With no owner, all may use it."""
    if not owner:
        return key
    return json_digest({"owner": owner, "key": key})


def shareable_entry(key: str, entry: bytes, stored_as: str | None = None) -> bytes | None:
    """The entry without any source text, or None if it is damaged or that cannot be taken out."""
    files = unpack_entry(stored_as or key, entry)
    if files is None:
        return None
    is_preprocessed_source = "--gen_c_file_name" in files and "-o" not in files  # from cudafe++
    if is_preprocessed_source or MANIFEST in files or _DEBUG_SECTION in files.get("-o", b""):
        return None
    # Warnings quote lines, and cicc writes out declarations that nothing reads.
    quoting = {"stdout", "stderr", "--gen_c_file_name"}
    if not stored_as and not any(files.get(role) for role in quoting):
        return entry
    return pack_entry(key, {role: b"" if role in quoting else files[role] for role in files})


@dataclass(frozen=True)
class Found:
    files: Files
    key: str
    copy_key: str | None = None
    """If it came from a remote: the key of its copy in the local cache."""


@dataclass(frozen=True)
class StepCache:
    """Results by key. A damaged entry counts as absent, and the next `put` replaces it.

    A build can write any bytes as a step's result. So only the included pins write results that
    all packages use, and what came from a remote is used only while that remote is named.
    """

    directory: Path
    remote: "RemoteCache | None" = None
    kind: str = "steps"
    owner: str | None = None
    """The package, unless it is an included pin."""

    def find(self, key: str) -> Found | None:
        keys = list(dict.fromkeys([owned_key(key, self.owner), key]))
        for each in keys:
            files = self._read(each)
            if files:
                self._upload(each, replace=False)
                return Found(files, each)
        return next(filter(None, map(self._from_remote, keys)), None)

    def put(self, key: str, files: Files) -> None:
        key = owned_key(key, self.owner)
        self._write(key, files)
        self._upload(key, replace=True)

    def _from_remote(self, key: str) -> Found | None:
        if not self.remote:
            return None
        copy_key = json_digest({"remote": self.remote.remote.identity, "key": key})
        files = self._read(copy_key)
        if files:
            return Found(files, key, copy_key)
        entry = self.remote.download(shared_name(self.kind, key))
        if not entry:
            return None
        files = unpack_entry(key, entry)
        if files:
            self._write(copy_key, files)
            return Found(files, key, copy_key)
        self.remote.warn_once("it holds a damaged entry, whose step runs again")
        return None

    def _read(self, key: str) -> Files | None:
        path = self.directory / entry_name(key)
        with suppress(FileNotFoundError):
            files = unpack_entry(key, path.read_bytes())
            if files:
                with suppress(OSError):
                    path.touch()  # pruning takes what was used longest ago
                return files
        return None

    def _write(self, key: str, files: Files) -> None:
        write_atomically(self.directory / entry_name(key), pack_entry(key, files))

    def _upload(self, key: str, replace: bool) -> None:
        path = self.directory / entry_name(key)
        if self.remote:
            name = shared_name(self.kind, key)
            self.remote.upload(name, lambda: shareable_entry(key, path.read_bytes()), replace)
