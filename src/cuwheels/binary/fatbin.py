"""Reading the fatbin containers in which nvcc stores cubins and PTX."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal

import lz4.block
import zstandard

from cuwheels.spec.archs import Arch

MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
# kind, header size, padded size, compressed size, minor and major version, SM, flags, full size
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_KINDS: dict[int, Literal["ptx", "cubin"]] = {1: "ptx", 2: "cubin"}
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_LARGEST_ENTRY = 2**31 - 1


class Malformed(Exception):
    """The bytes are not what their headers say."""


@dataclass(frozen=True)
class Entry:
    kind: Literal["ptx", "cubin"]
    target: Arch
    version: tuple[int, int]
    """For PTX, the ISA version."""
    offset: int
    size: int
    flags: int
    full_size: int


def read_entries(file: IO[bytes], start: int, end: int) -> Iterator[Entry]:
    """Walk the containers between two offsets, reading only their headers."""
    position = start
    while position < end:
        file.seek(position)
        if not any(padding := file.read(min(8, end - position))) and padding:
            position += len(padding)
            continue
        magic, _, header_size, size = _unpack(_CONTAINER, file, position, end)
        if magic != MAGIC or header_size < _CONTAINER.size:
            raise Malformed(f"no fatbin header at offset {position}")
        if position + header_size + size > end:
            raise Malformed(f"the fatbin at offset {position} is cut short")
        yield from _entries_between(file, position + header_size, position + header_size + size)
        position += header_size + size


def read_payload(file: IO[bytes], entry: Entry) -> bytes:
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


def _entries_between(file: IO[bytes], position: int, end: int) -> Iterator[Entry]:
    while position < end:
        kind, header_size, size, packed, minor, major, sm, flags, full_size = _unpack(
            _ENTRY, file, position, end
        )
        offset = position + header_size
        if header_size < _ENTRY.size or offset + size > end or packed > size:
            raise Malformed(f"the fatbin entry at offset {position} has impossible sizes")
        if kind in _KINDS:  # the others, such as LTO IR, cannot be loaded by a driver
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else ""
            target = Arch(sm // 10, sm % 10, suffix)
            stored = packed if flags & (_LZ4 | _ZSTD) else size
            yield Entry(_KINDS[kind], target, (major, minor), offset, stored, flags, full_size)
        position = offset + size


def _unpack(layout: struct.Struct, file: IO[bytes], position: int, end: int) -> tuple[int, ...]:
    file.seek(position)
    header = file.read(min(layout.size, end - position))
    if len(header) < layout.size:
        raise Malformed(f"the fatbin header at offset {position} is cut short")
    return layout.unpack(header)
