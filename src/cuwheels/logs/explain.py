"""Finding the first real error in a log, and its cause among those in `signatures.toml`."""

import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Literal

from cuwheels.findings import Code, Finding
from cuwheels.logs.lines import Line, lines_with
from cuwheels.wheel.symbols import demangle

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
UNKNOWN_ERROR = Finding(
    Code.UNKNOWN_ERROR,
    "This error is not one that cuwheels knows.",
    "Read the lines around it, and search the package's issues for it.",
)


@dataclass(frozen=True)
class Signature:
    code: Code
    hints: list[str]
    pattern: str
    cause: str
    fix: str
    after: str = ""
    severity: Literal["error", "warning"] = "error"

    def finding(self, line: str) -> Finding | None:
        if not (match := re.search(self.pattern, line)):
            return None
        values = {name: demangle(text or "") for name, text in match.groupdict().items()}
        cause, fix = self.cause.format(**values), self.fix.format(**values)
        return Finding(self.code, cause, fix, self.severity)


@cache
def signatures() -> list[Signature]:
    text = Path(__file__).with_name("signatures.toml").read_text(encoding="utf-8")
    rows = tomllib.loads(text)["signature"]
    return [Signature(**row | {"code": Code(row["code"])}) for row in rows]


def recognise(line: str, contexts: frozenset[str] = frozenset()) -> Finding | None:
    """`contexts` are the `after` patterns that earlier lines have matched."""
    lowered = line.lower()
    for signature in signatures():
        is_due = not signature.after or signature.after in contexts
        is_hinted = is_due and any(hint in lowered for hint in signature.hints)
        if is_hinted and (finding := signature.finding(line)):
            return finding
    return None


@dataclass(frozen=True)
class Explanation:
    line: int
    text: str
    finding: Finding

    @property
    def is_known(self) -> bool:
        return self.finding.code != Code.UNKNOWN_ERROR


def explain_log(log: IO[bytes]) -> list[Explanation]:
    """The first line of the most telling kind, if there is an error; then known warnings."""
    hints = {*_HINTS, *(hint for signature in signatures() for hint in signature.hints)}
    afters = {signature.after for signature in signatures() if signature.after}
    errors: dict[int, Explanation] = {}
    warnings: dict[str, Explanation] = {}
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
            errors.setdefault(rank, _at(line, recognise(line.following) or UNKNOWN_ERROR))
        if 0 in errors:
            break
    return [*([errors[min(errors)]] if errors else []), *warnings.values()]


def first_error(log: Path, offset: int, exit_code: int) -> Explanation:
    """Why the command whose output starts at `offset` failed."""
    with log.open("rb") as file:
        file.seek(offset)
        errors = [each for each in explain_log(file) if each.finding.severity == "error"]
    return errors[0] if errors else Explanation(0, f"exit code {exit_code}", UNKNOWN_ERROR)


def _is_warning(text: str) -> bool:
    warning = _WARNING.search(text)
    return bool(warning) and not re.search("(?i)error", text[: warning.start() if warning else 0])


def _rank(text: str) -> int | None:
    return next((rank for rank, pattern in enumerate(_ERRORS) if pattern.search(text)), None)


def _at(line: Line, finding: Finding) -> Explanation:
    return Explanation(line.number, f"{line.text} {line.following}".strip(), finding)
