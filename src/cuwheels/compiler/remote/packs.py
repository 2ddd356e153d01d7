"""The format of published compile results: entries joined into a few large files, and an index.

GitHub and Hugging Face limit the number of files, and one build has thousands of entries.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import zstandard
from pydantic import Field, NonNegativeInt

from cuwheels.compiler.costs import COSTS_PREFIX
from cuwheels.model.base import Model, Sha256
from cuwheels.util import MAX_CACHE_ENTRY, MAX_PACK_INDEX, MIB, file_digest

INDEX_FORMAT = 1
DIRECTORY = "compile-results"
# Two copies, since GitHub replaces a file by deleting it first.
INDEX_FILES = f"{DIRECTORY}/index.zst", f"{DIRECTORY}/index-spare.zst"
# A server that ignores Range sends a whole pack for the sake of one entry.
PACK_SIZE = 512 * MIB
# On GitHub a directory is a release, which takes 1,000 files. Failed runs may leave a few more.
PACKS_IN_A_DIRECTORY = 900
ARGUMENT_PATTERN = r"^[A-Za-z0-9_.+=! -]+$"
Argument = Annotated[str, Field(pattern=ARGUMENT_PATTERN)]
EntrySize = Annotated[int, Field(gt=0, le=MAX_CACHE_ENTRY)]


class Pack(Model):
    path: Annotated[str, Field(pattern=rf"^{DIRECTORY}(-[0-9]+)?/[0-9a-f]{{64}}\.pack$")]
    entries: dict[str, tuple[NonNegativeInt, EntrySize]]
    """The offset and the size of each, by its name in a remote cache."""
    digests: dict[str, Sha256] = Field(default={})
    """Of the entries that no key vouches for, and that a later pack may replace."""


@dataclass(frozen=True)
class Place:
    pack: str
    offset: int
    size: int
    sha256: str | None


class PackIndex(Model):
    format: Literal[1] = 1
    packs: tuple[Pack, ...] = ()
    builds: dict[str, tuple[Argument, ...]] = Field(default={})
    """By a published wheel's path, the arguments of the `cuwheels build` that uses its results."""

    def places(self) -> dict[str, Place]:
        """Where each entry is. The newest pack wins."""
        return {
            name: Place(pack.path, offset, size, pack.digests.get(name))
            for pack in self.packs
            for name, (offset, size) in pack.entries.items()
        }

    def to_bytes(self) -> bytes:
        compressor = zstandard.ZstdCompressor(write_checksum=True)
        return compressor.compress(self.model_dump_json().encode())


class DamagedIndex(Exception):
    def __str__(self) -> str:
        return "its index of compile results is damaged"


class NewerIndex(Exception):
    def __str__(self) -> str:
        return "its index of compile results needs a newer cuwheels"


def read_index(read: Callable[[str], bytes | None]) -> PackIndex | None:
    """The first copy that is whole; None if there is no copy at all."""
    is_damaged = False
    for name in INDEX_FILES:
        content = read(name)
        if content is not None:
            index = parse_index(content)
            if index:
                return index
            is_damaged = True
    if is_damaged:
        raise DamagedIndex
    return None


def parse_index(content: bytes) -> PackIndex | None:
    """None if it is damaged."""
    try:
        if not 0 <= zstandard.frame_content_size(content) <= MAX_PACK_INDEX:
            return None
        data = json.loads(zstandard.ZstdDecompressor().decompress(content))
        if data["format"] > INDEX_FORMAT:
            raise NewerIndex
        return PackIndex.model_validate(data)
    except (zstandard.ZstdError, ValueError, TypeError, KeyError, RecursionError):
        return None


def write_packs(
    entries: Iterable[tuple[str, bytes]], file: Path, largest_file: int, packs_so_far: int
) -> Iterator[Pack]:
    """Write each pack in turn to `file`, so that only one is on the disk at a time."""
    size = min(PACK_SIZE, largest_file)
    remaining = iter(entries)
    entry = next(remaining, None)
    while entry:
        spans: dict[str, tuple[int, int]] = {}
        digests = {}
        with file.open("wb") as pack:
            while entry and (not spans or pack.tell() + len(entry[1]) <= size):
                name, content = entry
                spans[name] = pack.tell(), len(content)
                if name.startswith(COSTS_PREFIX):
                    digests[name] = hashlib.sha256(content).hexdigest()
                pack.write(content)
                entry = next(remaining, None)
        number = packs_so_far // PACKS_IN_A_DIRECTORY
        directory = f"{DIRECTORY}-{number + 1}" if number else DIRECTORY
        yield Pack(path=f"{directory}/{file_digest(file)}.pack", entries=spans, digests=digests)
        packs_so_far += 1
