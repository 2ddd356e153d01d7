"""Printing results and failures."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cuwheels.errors import CuwheelsError
from cuwheels.model.findings import Finding
from cuwheels.util import indented, one_line, printable


def show(text: str = "") -> None:
    print(printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(rows: Iterable[Sequence[str]], indent: str = "  ") -> None:
    """Print a table. Cells wrap on a terminal; anywhere else a row is one line."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(one_line(cell), overflow="fold") for cell in row))
    if sys.stdout.isatty():
        columns = shutil.get_terminal_size().columns
    else:
        columns = 10**6
    for line in Console(width=columns - len(indent)).render_lines(table, pad=False):
        show(indent + "".join(piece.text for piece in line).rstrip())


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        show(f"{finding.severity} [{finding.code}] {indented(finding.message)}\n  {finding.fix}")


def show_report(findings: Sequence[Finding], summary: Sequence[str] = ()) -> None:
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
