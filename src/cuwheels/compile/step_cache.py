"""Results of cicc and ptxas steps, stored by the digest of all that went in."""

import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

import zstandard

from cuwheels.compile.front.wire import Files
from cuwheels.files import json_digest, write_atomically

# Raise this only when the meaning of a key or an entry changes: it empties every user's cache.
KEY_FORMAT = 1


def step_key(tool_digest: str, identity: object) -> str:
    return json_digest({"format": KEY_FORMAT, "tool": tool_digest, "step": identity})


@dataclass(frozen=True)
class StepCache:
    """An entry is a tar archive of the step's outputs in one checksummed zstd frame."""

    folder: Path

    def get(self, key: str) -> Files | None:
        """A damaged entry counts as absent, and the next `put` replaces it."""
        try:
            archive = zstandard.decompress(self._path(key).read_bytes())
        except (FileNotFoundError, zstandard.ZstdError):
            return None
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            if tar.pax_headers.get("key") != key:
                return None
            return {m.name: file.read() for m in tar if (file := tar.extractfile(m))}

    def put(self, key: str, files: Files) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", pax_headers={"key": key}) as tar:
            for role, content in files.items():
                member = tarfile.TarInfo(role)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        compressor = zstandard.ZstdCompressor(write_checksum=True)
        write_atomically(self._path(key), compressor.compress(archive.getvalue()))

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.tar.zst"
