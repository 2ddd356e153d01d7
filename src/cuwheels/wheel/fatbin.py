"""Reading the fatbin containers in which nvcc stores cubins and PTX."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from typing import IO, Literal, NamedTuple

import lz4.block
import zstandard

from cuwheels.model.arch import Arch
from cuwheels.wheel.device_code import Cubin, DeviceCode, Malformed, read_ptx

FATBIN_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")  # the fields of _Header
Kind = Literal["ptx", "cubin", "unknown"]
_KINDS: dict[int, Kind] = {1: "ptx", 2: "cubin"}
# No driver loads LTO IR. nvcc's --concat compresses several cubins as one entry.
_LTO_IR = 8
_CONCATENATED = 0x100
_PARTS = struct.Struct("<I4x")  # how many headers of the joined entries follow
_LZ4 = 0x2000
_ZSTD = 0x8000
_ARCH_SPECIFIC = 0x100000
_FAMILY = 0x200000
_LARGEST_ENTRY = 2**31 - 1
_MOST_HEADERS = 200_000


class _Header(NamedTuple):
    kind: int
    start: int
    """Where its bytes begin, counted from the header."""
    size: int
    packed: int
    minor: int
    major: int
    sm: int
    flags: int
    full_size: int

    @property
    def kind_name(self) -> Kind:
        return _KINDS.get(self.kind, "unknown")

    @property
    def version(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def target(self) -> Arch:
        suffixes = {_ARCH_SPECIFIC: "a", _FAMILY: "f"}
        suffix = next((text for flag, text in suffixes.items() if self.flags & flag), "")
        return Arch(self.sm // 10, self.sm % 10, suffix)


@dataclass(frozen=True)
class FatbinEntry:
    kind: Kind
    target: Arch
    version: tuple[int, int]
    """For PTX, the ISA version."""
    offset: int
    size: int
    flags: int
    full_size: int
    container: int = 0
    """The offset of its fatbin."""
    part: tuple[int, int] | None = None
    """If it is stored together with others: its offset and size in their unpacked bytes."""

    @property
    def name(self) -> str:
        if self.kind == "ptx":
            return self.target.compute
        return self.target.sm


@dataclass(frozen=True)
class Fatbin:
    """The code of one CUDA file. The driver picks a target from each fatbin on its own."""

    cubins: frozenset[Arch]
    ptx: dict[Arch, tuple[int, int]] = field(default_factory=dict)
    """Each PTX target, with the newest ISA version that it is written in."""
    has_zstd: bool = False
    code: dict[str, DeviceCode] = field(default_factory=dict)
    """What each entry holds, by a name such as sm_90a or compute_80."""
    unknown_entries: int = 0
    """How many are of a kind that cannot be read here."""
    damage: tuple[str, ...] = ()
    """What is wrong with those that do not hold what their headers say."""

    @property
    def is_readable(self) -> bool:
        return not (self.unknown_entries or self.damage)

    @property
    def is_empty(self) -> bool:
        """It holds no kernel, like the one that nvcc adds when it links."""
        return self.is_readable and not any(c.kernels or c.has_probe for c in self.code.values())


def read_entries(file: IO[bytes], start: int, end: int) -> Iterator[FatbinEntry]:
    """Walk the containers between two offsets, reading only their headers."""
    position = start
    headers = count(1)
    while (position := _after_padding(file, position, end)) < end:
        _count(headers)
        magic, _, header_size, size = _unpack(_CONTAINER, file, position, end)
        if magic != FATBIN_MAGIC or header_size < _CONTAINER.size:
            raise Malformed(f"no fatbin header at offset {position}")
        if position + header_size + size > end:
            raise Malformed(f"the fatbin at offset {position} is cut short")
        yield from _entries_of(file, position, position + header_size, size, headers)
        position += header_size + size


def fatbins_of(file: IO[bytes], entries: list[FatbinEntry]) -> tuple[Fatbin, ...]:
    groups = groupby(entries, lambda entry: entry.container)
    return tuple(_read_fatbin(file, list(group)) for _, group in groups)


def _read_fatbin(file: IO[bytes], entries: list[FatbinEntry]) -> Fatbin:
    known = [entry for entry in entries if entry.kind != "unknown"]
    code = {}
    damage = []
    for entry in known:
        try:
            code[entry.name] = _device_code(read_payload(file, entry), entry)
        except Malformed as error:
            damage.append(str(error))
    return Fatbin(
        cubins=frozenset(entry.target for entry in known if entry.kind == "cubin"),
        ptx=dict(sorted((entry.target, entry.version) for entry in known if entry.kind == "ptx")),
        has_zstd=any(entry.flags & _ZSTD for entry in known),
        code=code,
        unknown_entries=len(entries) - len(known),
        damage=tuple(damage),
    )


def _device_code(payload: bytes, entry: FatbinEntry) -> DeviceCode:
    try:
        if entry.kind == "ptx":
            return read_ptx(payload)
        cubin = Cubin(payload)
        if cubin.target.gpu != entry.target.gpu:
            raise Malformed(f"is really for {cubin.target.sm}")
        return cubin.device_code()
    except Malformed as error:
        kind = "PTX" if entry.kind == "ptx" else "cubin"
        raise Malformed(f"its {kind} for {entry.name} {error}") from None


def read_payload(file: IO[bytes], entry: FatbinEntry) -> bytes:
    payload = _unpacked(file, entry)
    if entry.part is None:
        return payload
    start, size = entry.part
    return payload[start : start + size]


def _unpacked(file: IO[bytes], entry: FatbinEntry) -> bytes:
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


def _after_padding(file: IO[bytes], position: int, end: int) -> int:
    size = 8
    while position < end:
        file.seek(position)
        block = file.read(min(size, end - position))
        if not block or block != bytes(len(block)):
            return position + (len(block) - len(block.lstrip(b"\0"))) // 8 * 8
        position += len(block)
        size = min(2 * size, 2**20)
    return position


def _count(headers: Iterator[int]) -> None:
    if next(headers) > _MOST_HEADERS:
        raise Malformed(f"it has more than {_MOST_HEADERS:,} fatbin headers")


def _entries_of(
    file: IO[bytes], container: int, position: int, length: int, headers: Iterator[int]
) -> Iterator[FatbinEntry]:
    end = position + length
    while position < end:
        _count(headers)
        header = _Header._make(_unpack(_ENTRY, file, position, end))
        offset = position + header.start
        if header.start < _ENTRY.size or offset + header.size > end or header.packed > header.size:
            raise Malformed(f"the fatbin entry at offset {position} has impossible sizes")
        if header.flags & (_LZ4 | _ZSTD):
            stored = header.packed
        else:
            stored = header.size
        place = offset, stored, header.flags, header.full_size, container
        entry = FatbinEntry(header.kind_name, header.target, header.version, *place)
        if header.kind == _CONCATENATED:
            yield from _parts_of(entry, file, position + _ENTRY.size, headers)
        elif header.kind != _LTO_IR:
            yield entry
        position = offset + header.size


def _parts_of(
    whole: FatbinEntry, file: IO[bytes], position: int, headers: Iterator[int]
) -> Iterator[FatbinEntry]:
    (parts,) = _unpack(_PARTS, file, position, whole.offset)
    for number in range(parts):
        _count(headers)
        at = position + _PARTS.size + number * _ENTRY.size
        header = _Header._make(_unpack(_ENTRY, file, at, whole.offset))
        yield replace(
            whole,
            kind=header.kind_name,
            target=header.target,
            version=header.version,
            part=(header.start, header.size),
        )


def _unpack(layout: struct.Struct, file: IO[bytes], position: int, end: int) -> tuple[int, ...]:
    file.seek(position)
    header = file.read(min(layout.size, end - position))
    if len(header) < layout.size:
        raise Malformed(f"the fatbin header at offset {position} is cut short")
    return layout.unpack(header)
