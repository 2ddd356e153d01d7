"""Finding the first real error in a log."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from cuwheels.diagnose.findings import Finding
from cuwheels.diagnose.lines import Line, lines_with
from cuwheels.diagnose.signatures import recognise, signatures

# Most telling first. The other kinds are usually echoes of the first, before it or after.
_ERRORS = [
    re.compile(pattern)
    for pattern in (
        r"(?<!collect2): (fatal |catastrophic )?error( #[\w-]+)?\s*: (?!ld returned|command )"
        r"|^(nvcc|ptxas|nvlink|fatbinary)\b.* (fatal|error)\s+: "
        r"|undefined reference to|ld: cannot find|^CMake Error",
        r"^(?!subprocess\.)[\w.]*(Error|Exception)(:|$)",
        r"^(fatal |catastrophic )?error\s*: (?!subprocess-exited|command |metadata-generation)"
        r"|^ERROR: (?!Failed (building|to build)|pip's dependency resolver)|^Because .*unsatisf",
        r"^(ERROR|FAILED|error:|subprocess\.\w+Error|Failed to |No solution found)"
        r"|Segmentation fault",
    )
]
_HINTS = ("error", "fatal", "failed", "exception", "undefined ref", "cannot find", "no solution")
_WARNING = re.compile(r"(?i)(^|: |\[)\w*warn(ing)?\b[^:]{0,20}:|^W\d{4} ")
# Source code that a traceback or a compiler quotes.
_QUOTED = re.compile(r"^(raise|assert|warnings\.warn|print)\b|^\d+ \||^f?[\"']")
UNKNOWN = Finding(
    "unknown-error",
    "This error is not one that cuwheels knows.",
    "Read the lines around it, and search the package's issues for it.",
)


@dataclass(frozen=True)
class Explained:
    line: int
    text: str
    finding: Finding


def explain(log: IO[bytes]) -> list[Explained]:
    """The first line of the most telling kind, if there is an error; then known warnings."""
    hints = {*_HINTS, *(hint for signature in signatures() for hint in signature.hints)}
    afters = {signature.after for signature in signatures() if signature.after}
    errors: dict[int, Explained] = {}
    warnings: dict[str, Explained] = {}
    contexts: frozenset[str] = frozenset()
    for line in lines_with(hints, log):
        if _QUOTED.match(line.text):
            continue
        is_warning, known = _is_warning(line.text), recognise(line.text, contexts)
        contexts |= {after for after in afters if re.search(after, line.text)}
        if known and (is_warning or known.severity == "warning"):
            warnings.setdefault(known.code, _at(line, replace(known, severity="warning")))
        elif known:
            errors[0] = _at(line, known)
        elif not is_warning and (rank := _rank(line.text)) is not None:
            errors.setdefault(rank, _at(line, recognise(line.following) or UNKNOWN))
        if 0 in errors:
            break
    return [*([errors[min(errors)]] if errors else []), *warnings.values()]


def first_error(log: Path, offset: int = 0) -> Explained | None:
    with log.open("rb") as file:
        file.seek(offset)
        return next((each for each in explain(file) if each.finding.severity == "error"), None)


def _is_warning(text: str) -> bool:
    warning = _WARNING.search(text)
    return bool(warning) and not re.search("(?i)error", text[: warning.start() if warning else 0])


def _rank(text: str) -> int | None:
    return next((rank for rank, pattern in enumerate(_ERRORS) if pattern.search(text)), None)


def _at(line: Line, finding: Finding) -> Explained:
    return Explained(line.number, f"{line.text} {line.following}".strip(), finding)
