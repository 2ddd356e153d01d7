"""What a check found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cuwheels.errors import CheckFailed


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    fix: str
    severity: Literal["error", "warning", "unknown"] = "error"
    """`unknown` means that it could not be checked, which is never a pass."""


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def fail_on_errors(findings: Iterable[Finding], outcome: str) -> None:
    if errors := errors_in(findings):
        listed = "\n".join(f"[{error.code}] {error.message}" for error in errors)
        raise CheckFailed(listed, f"{errors[0].fix}\n{outcome}")


def first_few(names: list[str], count: int = 3) -> str:
    more = len(names) - count
    return ", ".join(names[:count]) + (f" and {more} more" if more > 0 else "")
