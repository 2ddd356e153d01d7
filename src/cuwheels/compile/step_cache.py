"""Results of steps, stored by the digest of all that went in."""

import io
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import zstandard

from cuwheels import limits
from cuwheels.compile.front.wire import Files
from cuwheels.compile.remote import RemoteCache
from cuwheels.files import json_digest, write_atomically

# Raise this only when the meaning of a key or an entry changes: it empties every user's cache.
KEY_FORMAT = 1
SUFFIX = ".tar.zst"
# The results of cicc and ptxas, and apart from them those that are quicker to make again.
KINDS = ("steps", "objects")


def step_key(tool_digest: str, identity: object) -> str:
    return json_digest({"format": KEY_FORMAT, "tool": tool_digest, "step": identity})


def pack_entry(key: str, files: Files) -> bytes:
    """An entry is a tar archive that names its key, in one checksummed zstd frame."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", pax_headers={"key": key}) as tar:
        for role, content in files.items():
            member = tarfile.TarInfo(role)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return zstandard.ZstdCompressor(write_checksum=True).compress(archive.getvalue())


def unpack_entry(key: str, entry: bytes) -> Files | None:
    """None if the entry is damaged, or is another key's."""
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
    return f"{key[:2]}/{key}{SUFFIX}"


@dataclass(frozen=True)
class StepCache:
    """A damaged entry counts as absent, and the next `put` replaces it."""

    folder: Path
    remote: RemoteCache | None = None
    kind: str = "steps"

    def get(self, key: str) -> Files | None:
        name = entry_name(key)
        path = self.folder / name
        with suppress(FileNotFoundError):
            if files := unpack_entry(key, path.read_bytes()):
                with suppress(OSError):
                    path.touch()  # pruning takes what was used longest ago
                if self.remote:
                    self.remote.upload(self._shared(name), path, replace=False)
                return files
        if self.remote and (entry := self.remote.download(self._shared(name))):
            if files := unpack_entry(key, entry):
                write_atomically(path, entry)
                return files
            self.remote.complain("it holds a damaged entry, whose step runs again")
        return None

    def put(self, key: str, files: Files) -> None:
        name = entry_name(key)
        write_atomically(self.folder / name, pack_entry(key, files))
        if self.remote:
            self.remote.upload(self._shared(name), self.folder / name, replace=True)

    def _shared(self, name: str) -> str:
        return f"{self.kind}-v{KEY_FORMAT}/{name}"
