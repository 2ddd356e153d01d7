"""Reading the fatbin containers in which nvcc stores cubins and PTX."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import IO, Literal

import lz4.block
import zstandard

from cuwheels.model.arch import Arch

FATBIN_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
# kind, header size, padded size, compressed size, minor and major version, SM, flags, full size
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_KINDS: dict[int, Literal["ptx", "cubin"]] = {1: "ptx", 2: "cubin"}
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_LARGEST_ENTRY = 2**31 - 1
_MOST_HEADERS = 200_000
_LARGEST_WITHOUT_CODE = 8192
_CUBIN_START = struct.Struct("<4s14xH12xQQ6xHHHH2x")  # magic, machine, and where its tables lie
_EM_CUDA = 190


class Malformed(Exception):
    """The bytes are not what their headers say."""


@dataclass(frozen=True)
class FatbinEntry:
    kind: Literal["ptx", "cubin"]
    target: Arch
    version: tuple[int, int]
    """For PTX, the ISA version."""
    offset: int
    size: int
    flags: int
    full_size: int
    container: int = 0
    """The offset of its fatbin."""


@dataclass(frozen=True)
class Fatbin:
    """The code of one CUDA file. The driver picks a target from each fatbin on its own."""

    cubins: frozenset[Arch]
    ptx: dict[Arch, tuple[int, int]] = field(default_factory=dict)
    """Each PTX target, with the newest ISA version that it is written in."""
    has_zstd: bool = False
    is_empty: bool = False
    """It holds no function, like the one that nvcc adds when it links."""


def read_entries(file: IO[bytes], start: int, end: int) -> Iterator[FatbinEntry]:
    """Walk the containers between two offsets, reading only their headers."""
    position, headers = start, count(1)
    while (position := _after_padding(file, position, end)) < end:
        _count(headers)
        magic, _, header_size, size = _unpack(_CONTAINER, file, position, end)
        if magic != FATBIN_MAGIC or header_size < _CONTAINER.size:
            raise Malformed(f"no fatbin header at offset {position}")
        if position + header_size + size > end:
            raise Malformed(f"the fatbin at offset {position} is cut short")
        for entry in _entries_of(file, position, position + header_size, size):
            _count(headers)
            yield from filter(None, [entry])
        position += header_size + size


def fatbins_of(file: IO[bytes], entries: list[FatbinEntry]) -> tuple[Fatbin, ...]:
    fatbins = []
    for _, group in groupby(entries, lambda entry: entry.container):
        own = list(group)
        cubins = frozenset(entry.target for entry in own if entry.kind == "cubin")
        ptx = dict(sorted((entry.target, entry.version) for entry in own if entry.kind == "ptx"))
        has_zstd = any(entry.flags & _ZSTD for entry in own)
        fatbins.append(Fatbin(cubins, ptx, has_zstd, all(_is_empty(file, each) for each in own)))
    return tuple(fatbins)


def check_payload(file: IO[bytes], entry: FatbinEntry) -> None:
    """Raise `Malformed` unless the entry holds what its header says."""
    payload = read_payload(file, entry)
    if entry.kind == "ptx":
        if b".target" not in payload:
            raise Malformed(f"its PTX for {entry.target.compute} is no PTX")
        return
    start = payload[: _CUBIN_START.size].ljust(_CUBIN_START.size, b"\0")
    magic, machine, segments, sections, *sizes = _CUBIN_START.unpack(start)
    if (magic, machine) != (b"\x7fELF", _EM_CUDA):
        raise Malformed(f"its cubin for {entry.target.sm} is no cubin")
    if max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]) > len(payload):
        raise Malformed(f"its cubin for {entry.target.sm} is cut short")


def read_payload(file: IO[bytes], entry: FatbinEntry) -> bytes:
    file.seek(entry.offset)
    stored = file.read(entry.size)
    if not entry.flags & (_LZ4 | _ZSTD):
        return stored
    if entry.full_size > _LARGEST_ENTRY:
        raise Malformed(f"the entry at offset {entry.offset} claims {entry.full_size} bytes")
    try:
        if entry.flags & _ZSTD:
            payload = zstandard.ZstdDecompressor().stream_reader(stored).read(entry.full_size)
        else:
            payload = lz4.block.decompress(stored, uncompressed_size=entry.full_size)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise Malformed(f"the entry at offset {entry.offset} is corrupt: {error}") from None
    if len(payload) != entry.full_size:
        raise Malformed(f"the entry at offset {entry.offset} is cut short")
    return payload


def _is_empty(file: IO[bytes], entry: FatbinEntry) -> bool:
    if max(entry.size, entry.full_size) > _LARGEST_WITHOUT_CODE:
        return False
    try:
        payload = read_payload(file, entry)
    except Malformed:
        return False
    return not any(sign in payload for sign in (b".text.", b".entry", b".func"))


def _after_padding(file: IO[bytes], position: int, end: int) -> int:
    size = 8
    while position < end:
        file.seek(position)
        block = file.read(min(size, end - position))
        if not block or block != bytes(len(block)):
            return position + (len(block) - len(block.lstrip(b"\0"))) // 8 * 8
        position, size = position + len(block), min(2 * size, 2**20)
    return position


def _count(headers: Iterator[int]) -> None:
    if next(headers) > _MOST_HEADERS:
        raise Malformed(f"it has more than {_MOST_HEADERS:,} fatbin headers")


def _entries_of(
    file: IO[bytes], container: int, position: int, length: int
) -> Iterator[FatbinEntry | None]:
    """Yield a container's entries; None for a kind, such as LTO IR, that no driver loads."""
    end = position + length
    while position < end:
        kind, header_size, size, packed, minor, major, sm, flags, full_size = _unpack(
            _ENTRY, file, position, end
        )
        offset = position + header_size
        if header_size < _ENTRY.size or offset + size > end or packed > size:
            raise Malformed(f"the fatbin entry at offset {position} has impossible sizes")
        if kind in _KINDS:
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else ""
            target = Arch(sm // 10, sm % 10, suffix)
            stored = packed if flags & (_LZ4 | _ZSTD) else size
            version = major, minor
            yield FatbinEntry(
                _KINDS[kind], target, version, offset, stored, flags, full_size, container
            )
        else:
            yield None
        position = offset + size


def _unpack(layout: struct.Struct, file: IO[bytes], position: int, end: int) -> tuple[int, ...]:
    file.seek(position)
    header = file.read(min(layout.size, end - position))
    if len(header) < layout.size:
        raise Malformed(f"the fatbin header at offset {position} is cut short")
    return layout.unpack(header)
