"""What a check found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    fix: str
    severity: Literal["error", "warning", "unknown"] = "error"
    """`unknown` means that it could not be checked, which is never a pass."""


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]
