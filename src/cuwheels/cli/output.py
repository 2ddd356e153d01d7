"""Printing results, failures and the progress of a run."""

import json
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import NoReturn, Self

from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from cuwheels.context import Events, Progress
from cuwheels.errors import CuwheelsError
from cuwheels.findings import Finding
from cuwheels.text import indented, one_line, printable
from cuwheels.units import GIB, format_duration

SECONDS_BETWEEN_PLAIN_LINES = 30


def show(text: str = "") -> None:
    print(printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(rows: Iterable[Sequence[str]], indent: str = "  ") -> None:
    """Print a table. Cells wrap on a terminal; anywhere else a row is one line."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(one_line(cell), overflow="fold") for cell in row))
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10**6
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


class Display(Events):
    """Shows a run on standard error: a live line on a terminal, plain lines anywhere else."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._status = Status("", console=self._console) if self._console.is_terminal else None
        self._started = self._last_line = time.monotonic()
        self._stage = ""

    def __enter__(self) -> Self:
        """Start the clock, and the live line. No result may be printed until the block ends."""
        self._started = time.monotonic()
        if self._status:
            self._status.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._status:
            self._status.stop()

    def stage(self, name: str) -> None:
        self._stage = name
        self.note(name)
        if self._status:
            self._status.update(Text(one_line(name)))

    def note(self, message: str) -> None:
        self._last_line = time.monotonic()
        minutes, seconds = divmod(int(self._last_line - self._started), 60)
        self._console.print(f"[{minutes:3}:{seconds:02}] {indented(message)}")

    def progress(self, progress: Progress) -> None:
        line = f"{self._stage}: {_describe(progress)}"
        if self._status:
            self._status.update(Text(line))
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_PLAIN_LINES:
            self.note(line)


def _describe(progress: Progress) -> str:
    parts = [
        f"{progress.done} of {progress.total or '?'} steps ({progress.cached} cached)",
        f"{progress.running} running",
        f"{progress.memory_used / GIB:.1f} of {progress.memory_limit / GIB:.1f} GiB",
    ]
    if progress.seconds_left:
        parts.append(f"about {format_duration(progress.seconds_left)} left")
    return ", ".join(parts)
