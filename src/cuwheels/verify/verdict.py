"""What the checks said: each check's status, and the findings behind it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from cuwheels.diagnose.findings import Finding, errors_in


@dataclass(frozen=True)
class Check:
    name: str
    wheel: str
    """The name of its package, or of several that were checked together."""
    status: Literal["passed", "failed", "unknown"]
    findings: list[int] = field(default_factory=list)
    """Their places in the list of all findings, from 0."""


@dataclass
class Verdict:
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, name: str, wheel: str, findings: Iterable[Finding]) -> None:
        """A warning does not keep a check from passing."""
        found, start = list(findings), len(self.findings)
        self.findings += found
        places = list(range(start, len(self.findings)))
        if errors_in(found):
            self.checks.append(Check(name, wheel, "failed", places))
        elif any(finding.severity == "unknown" for finding in found):
            self.checks.append(Check(name, wheel, "unknown", places))
        else:
            self.checks.append(Check(name, wheel, "passed", places))

    def findings_of(self, name: str) -> list[Finding]:
        return [self.findings[n] for c in self.checks if c.name == name for n in c.findings]

    def summary(self) -> list[str]:
        """A line for each status that a wheel's checks have."""
        names: dict[tuple[str, str], list[str]] = {}
        for check in self.checks:
            names.setdefault((check.wheel, check.status), []).append(check.name)
        return [f"{wheel}: {status}: {', '.join(own)}." for (wheel, status), own in names.items()]
