"""Finding the first real error in a build log."""

import re
from pathlib import Path

# Most telling first. Later failures are usually echoes of an earlier one.
_ERRORS = [
    re.compile(pattern)
    for pattern in (
        r"cuwheels: error: ",
        r"(: |^)(fatal |catastrophic )?error( #[\w-]+)?\s*: (?!ld returned|command )"
        r"|^(nvcc|ptxas|nvlink|fatbinary)\b.* (fatal|error)\s+: "
        r"|undefined reference to|ld: cannot find|^CMake Error",
        r"^[\w.]*(Error|Exception)\b",
        r"^(ERROR|FAILED|error:)|Segmentation fault|Killed",
    )
]
_LONGEST_LINE = 500


def first_error(log: Path, offset: int = 0) -> str | None:
    """The first line, from byte `offset` on, of the most telling kind that occurs."""
    found: dict[int, str] = {}
    with log.open("rb") as lines:
        lines.seek(offset)
        for raw in lines:
            line = raw[:_LONGEST_LINE].decode(errors="replace").rstrip()
            for rank, pattern in enumerate(_ERRORS):
                if rank not in found and pattern.search(line):
                    found[rank] = line
    return found[min(found)] if found else None
