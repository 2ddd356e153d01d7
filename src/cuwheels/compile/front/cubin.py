"""Noticing a cubin that is not whole, since ptxas ignores a failed write and exits with 0."""

import struct
from pathlib import Path

from .flags import value_of

CUT_SHORT = b"cuwheels: error: ptxas wrote only part of its cubin: No space left on device\n"
# Of the segment and section tables: both offsets, then the size and count of each one's entries.
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH2x")


def has_cut_its_cubin_short(tool: str, args: list[str]) -> bool:
    output, target = Path(value_of(args, "-o") or ""), value_of(args, "-arch") or ""
    is_cubin = tool == "ptxas" and target.startswith("sm_") and output.is_file()
    return is_cubin and is_cut_short(output)


def is_cut_short(cubin: Path) -> bool:
    """Those two tables stand at its end."""
    with cubin.open("rb") as file:
        header = file.read(_ELF_HEADER.size)
    if len(header) < _ELF_HEADER.size:
        return True
    segments, sections, segment, segment_count, section, section_count = _ELF_HEADER.unpack(header)
    end: int = max(segments + segment * segment_count, sections + section * section_count)
    return cubin.stat().st_size < end
