"""Looking inside a cubin or a PTX file: which of its kernels have a body.

The preprocessor picks a kernel's body by the target, and leaves a stub where it has none. Launching
a stub raises nothing and computes nothing, and no compiler warns of it.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cuwheels.model.arch import Arch

# The generations whose kernels are known to say so in their names.
GENERATIONS = (Arch(8, 9), Arch(9, 0), Arch(10, 0), Arch(10, 3), Arch(12, 0))
_GENERATION = re.compile(rb"[Ss][Mm]_?(1[0-2]\d|[5-9]\d)")
# CUB's and Thrust's namespaces list every target, and `sm80_to_sm89` is meant for sm80.
_NO_GENERATION = re.compile(rb"SM_\d{3,4}(_\d{3,4})*|(?i:_to_sm\d\d)")
# CUB launches nothing with this. It only asks the driver which target was picked.
_CUB_PROBE = b"EmptyKernel"

# Magic, ABI version, machine, ELF version, both tables' offsets, flags, and both tables' sizes.
_HEADER = struct.Struct("<4s4xB9xHI8xQQI2xHHHH2x")
_SECTION = struct.Struct("<4xIQ8xQQII16x")
_SYMBOL = struct.Struct("<IxBH16x")  # name, flags, section
_ATTRIBUTE = struct.Struct("<BBH")  # format, number, and its value or the size of that
_EM_CUDA = 190
_SYMBOL_TABLE = 2
_NOTE = 7
_KERNEL_INFO = 0x70000000
_IS_KERNEL = 0x10
_HAS_SIZE = 4
_EXTERNS = 0x0F
_EXIT_OFFSETS = 0x1C
_FIRST_ABI_WITH_NOTES = 8

_INSTRUCTION = struct.Struct("<H14x")
_OPCODE_MASK = 0x1FF
_STORES = (0x185, 0x186)  # ST and STG
_LARGEST_STUB = 768
_ERROR_CALLS = {b"vprintf", b"__assertfail"}
# What CuTe prints in place of an instruction that the target lacks, even in a full-size kernel.
_CUTE_ERROR = re.compile(rb"without CUTE_ARCH\w+")
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_PTX_BRACE = re.compile(rb"[{}]")
_LARGEST_PTX_STUB = 8192
# All that a kernel needs to print a message or to fail an assertion.
_PTX_IDLE = re.compile(rb"(ret|exit|trap|brkpt|mov|cvta|add|ld|st\.(param|local)|call|bra)\b")
_PTX_INSTRUCTION = re.compile(rb"(?m)^\s*(?:@\S+\s+)?([a-z][\w.:]*)(?=[\s;])")
_PTX_CALLEE = re.compile(rb"\bcall(?:\.uni)?\s+(?:\(\w*\)\s*,\s*)?([\w$%]+)")


class Malformed(Exception):
    """The bytes are not what their headers say."""


@dataclass(frozen=True)
class DeviceCode:
    """What the checks need to know of one cubin or PTX file."""

    kernels: int = 0
    bodies: int = 0
    """How many of the kernels are no stubs."""
    has_probe: bool = False
    """It holds CUB's empty kernel, which is not counted."""
    meant_for: dict[str, Arch] = field(default_factory=dict)
    """The kernels whose names give a generation."""
    stubs: frozenset[str] = frozenset()
    """Those of them that have no body."""
    compiler: str | None = None
    """The version of the ptxas that made a cubin, or at least of its toolkit."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int


class Cubin:
    """Read in bulk: pyelftools would take minutes over the thousands of cubins in torch."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        header = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        magic, self._abi, machine, self._version, _, table, self._flags, *_, count = header
        if (magic, machine) != (b"\x7fELF", _EM_CUDA):
            raise Malformed("is no cubin")
        segments, _, _, segment_size, segment_count, _, _ = header[4:]
        if count == 0 and table:  # too many for the header, so the first section has the number
            count = self._sections_at(table, 1)[0].size
        if segments + segment_size * segment_count > len(content):
            raise Malformed("is cut short")
        self._sections = self._sections_at(table, count)
        notes = (section for section in self._sections if section.kind == _NOTE)
        self._notes = b"".join(map(self._data, notes))

    @property
    def target(self) -> Arch:
        if self._abi < _FIRST_ABI_WITH_NOTES:
            digits = self._flags & 0xFF
            is_specific = self._flags & 0x800
        else:
            digits = self._flags >> 8 & 0xFF
            is_specific = self._flags & 0x8
        suffix = "a" if is_specific else ""
        # From CUDA 13 on, only ptxas's note of its own options tells family code from plain.
        match = re.search(rb"-arch sm_\d+([af])", self._notes)
        if match:
            suffix = match[1].decode()
        return Arch(digits // 10, digits % 10, suffix)

    def device_code(self) -> DeviceCode:
        try:
            return _summary(self._kernels(), self._compiler())
        except (LookupError, ValueError, struct.error):
            raise Malformed("has a damaged table of symbols") from None

    def _compiler(self) -> str | None:
        match = re.search(rb", V(\d+\.\d+\.\d+)", self._notes)
        if match:
            return match[1].decode()
        is_toolkit = self._abi < _FIRST_ABI_WITH_NOTES and self._version >= 100
        if not is_toolkit:
            return None
        return f"{self._version // 10}.{self._version % 10}"

    def _kernels(self) -> Iterator[tuple[bytes, bool]]:
        """Yield each kernel's name, and whether it has a body."""
        table = next((each for each in self._sections if each.kind == _SYMBOL_TABLE), None)
        if table is None:
            return
        symbols = list(_SYMBOL.iter_unpack(self._data(table)))
        strings = self._data(self._sections[table.link])
        infos = {each.info: each for each in self._sections if each.kind == _KERNEL_INFO}

        def name_at(start: int) -> bytes:
            return strings[start : strings.index(0, start)]

        disabled = set(map(generation_of, _CUTE_ERROR.findall(self._content))) - {None}
        for start, flags, number in symbols:
            if not (flags & _IS_KERNEL and number):
                continue
            name = name_at(start)
            code = self._sections[number]
            is_suspect = bool(disabled) and generation_of(name) in disabled
            if number not in infos or (code.size > _LARGEST_STUB and not is_suspect):
                yield name, True
                continue
            attributes = _attributes(self._data(infos[number]))
            externs = {name_at(symbols[index][0]) for index in attributes.get(_EXTERNS, [])}
            exits = attributes.get(_EXIT_OFFSETS, [])
            reports_error = is_suspect and externs & _ERROR_CALLS
            yield name, not (reports_error or _is_stub(self._data(code), exits, externs))

    def _sections_at(self, offset: int, count: int) -> list[_Section]:
        end = offset + count * _SECTION.size
        if end > len(self._content):
            raise Malformed("is cut short")
        return list(map(_Section._make, _SECTION.iter_unpack(self._content[offset:end])))

    def _data(self, section: _Section) -> bytes:
        return self._content[section.offset : section.offset + section.size]


def read_ptx(content: bytes) -> DeviceCode:
    if b".target" not in content:
        raise Malformed("is no PTX")
    return _summary(_ptx_kernels(content), None)


def generation_of(name: bytes) -> Arch | None:
    """The GPUs that a kernel is meant for: the newest generation that its name mentions."""
    if not _GENERATION.search(name):
        return None
    digits = max(map(int, _GENERATION.findall(_NO_GENERATION.sub(b"", name))), default=0)
    generation = Arch(digits // 10, digits % 10)
    return generation if generation in GENERATIONS else None


def _summary(kernels: Iterable[tuple[bytes, bool]], compiler: str | None) -> DeviceCode:
    count = 0
    bodies = 0
    has_probe = False
    meant_for = {}
    stubs = set()
    for name, has_body in kernels:
        if not has_body and _CUB_PROBE in name:
            has_probe = True
            continue
        count += 1
        bodies += has_body
        generation = generation_of(name)
        if generation:
            text = name.decode(errors="replace")
            meant_for[text] = generation
            if not has_body:
                stubs.add(text)
    return DeviceCode(count, bodies, has_probe, meant_for, frozenset(stubs), compiler)


def _attributes(info: bytes) -> dict[int, list[int]]:
    """The externs and the exit offsets in a kernel's `.nv.info` section."""
    found = {}
    position = 0
    while position < len(info):
        layout, number, size = _ATTRIBUTE.unpack_from(info, position)
        position += _ATTRIBUTE.size
        if layout == _HAS_SIZE:
            if number in (_EXTERNS, _EXIT_OFFSETS):
                found[number] = list(struct.unpack_from(f"<{size // 4}I", info, position))
            position += size
    return found


def _is_stub(code: bytes, exits: list[int], externs: set[bytes]) -> bool:
    """Whether a kernel ends at once, only traps, or only prints an error."""
    if len(code) > _LARGEST_STUB or len(code) % _INSTRUCTION.size:
        return False
    if any(opcode & _OPCODE_MASK in _STORES for (opcode,) in _INSTRUCTION.iter_unpack(code)):
        return False
    if externs:
        return externs <= _ERROR_CALLS and len(exits) <= 1
    return all(offset <= 2 * _INSTRUCTION.size for offset in exits)


def _ptx_kernels(content: bytes) -> Iterator[tuple[bytes, bool]]:
    for kernel in _PTX_KERNEL.finditer(content):
        start = content.find(b"\n{", kernel.end(), kernel.end() + 2**20)
        body = _short_block(content, start) if start >= 0 else None
        yield kernel[1], body is None or not _is_ptx_stub(body)


def _short_block(content: bytes, start: int) -> bytes | None:
    """The block that opens at `start`, or None if it is too long for a stub. Calls nest in it."""
    depth = 0
    for brace in _PTX_BRACE.finditer(content, start, start + _LARGEST_PTX_STUB):
        depth += 1 if brace[0] == b"{" else -1
        if depth == 0:
            return content[start : brace.start()]
    return None


def _is_ptx_stub(body: bytes) -> bool:
    is_idle = all(map(_PTX_IDLE.match, _PTX_INSTRUCTION.findall(_without_calls(body))))
    return is_idle and set(_PTX_CALLEE.findall(body)) <= _ERROR_CALLS


def _without_calls(body: bytes) -> bytes:
    """A call spans several lines, which would each read as an instruction."""
    return re.sub(rb"\bcall\b[^;]*;", b"", body)
