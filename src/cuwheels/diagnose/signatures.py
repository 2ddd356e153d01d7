"""The known failures, from `signatures.toml`."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from cuwheels.binary.symbols import demangle
from cuwheels.diagnose.findings import Finding


@dataclass(frozen=True)
class Signature:
    code: str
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
    return [Signature(**fields) for fields in tomllib.loads(text)["signature"]]


def recognise(line: str, contexts: frozenset[str] = frozenset()) -> Finding | None:
    """`contexts` are the `after` patterns that earlier lines have matched."""
    lowered = line.lower()
    for signature in signatures():
        is_due = not signature.after or signature.after in contexts
        is_hinted = is_due and any(hint in lowered for hint in signature.hints)
        if is_hinted and (finding := signature.finding(line)):
            return finding
    return None
