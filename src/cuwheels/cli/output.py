"""Printing results and failures."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from cuwheels.diagnose.findings import Finding
from cuwheels.errors import CuwheelsError


def show(text: str = "") -> None:
    print(_printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show(indent + "  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)).rstrip())


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        show(f"{finding.severity} [{finding.code}] {finding.message}\n  {finding.fix}")


def show_verdict(findings: Sequence[Finding]) -> None:
    show_findings(findings)
    count = Counter(finding.severity for finding in findings)
    show(f"Errors: {count['error']}. Not checked: {count['unknown']}.")


def show_error(error: CuwheelsError) -> None:
    print(_printable(f"error: {error.message.rstrip()}\n{error.fix}"), file=sys.stderr)


def fail(error: CuwheelsError, as_json: bool) -> NoReturn:
    show_error(error)
    if as_json:
        show_json({"ok": False, "error": {"message": error.message, "fix": error.fix}})
    sys.exit(error.exit_code)


def _printable(text: str) -> str:
    """Text from a wheel or a log must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
