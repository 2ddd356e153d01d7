"""Printing results and failures."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from cuwheels.diagnose.findings import Finding
from cuwheels.errors import CuwheelsError
from cuwheels.text import indented, one_line, printable


def show(text: str = "") -> None:
    print(printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show(indent + "  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)).rstrip())


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        show(f"{finding.severity} [{finding.code}] {indented(finding.message)}\n  {finding.fix}")


def show_verdict(findings: Sequence[Finding], summary: Sequence[str] = ()) -> None:
    show_findings(findings)
    for line in summary:
        show(one_line(line))
    count = Counter(finding.severity for finding in findings)
    show(f"Errors: {count['error']}. Not checked: {count['unknown']}.")


def show_error(error: CuwheelsError) -> None:
    print(printable(f"error: {error.message.rstrip()}\n{error.fix}"), file=sys.stderr)


def fail(error: CuwheelsError, as_json: bool) -> NoReturn:
    show_error(error)
    if as_json:
        show_json({"ok": False, "error": {"message": error.message, "fix": error.fix}})
    sys.exit(error.exit_code)
