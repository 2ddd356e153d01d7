"""Printing results, failures and the progress of a run."""

import json
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import NoReturn, Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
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


class _Screen:
    """Standard error, which the builds of a run take turns to write to."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.started = time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.is_terminal = self._console.is_terminal
        self._spinner = Spinner("dots", style="status.spinner")
        self._rows: dict[str, str] = {}
        self._live: Live | None = None

    def start_live(self) -> None:
        with self.lock:
            if self.is_terminal:
                # A new one each time: an old one would erase as many lines as it last drew.
                self._live = Live(
                    self._spinner, console=self._console, refresh_per_second=12.5, transient=True
                )
                self._live.start()

    def stop_live(self) -> None:
        with self.lock:
            if self._live:
                self._live.stop()
                self._live = None

    def print(self, line: str) -> None:
        with self.lock:
            minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
            self._console.print(f"[{minutes:3}:{seconds:02}] {line}")

    def set_row(self, owner: str, text: str | None) -> None:
        with self.lock:
            if text is None:
                self._rows.pop(owner, None)
            else:
                self._rows[owner] = one_line(text)
            self._spinner.text = Text("\n  ".join(self._rows.values()))
            if self._live:
                self._live.refresh()  # now, so that the height never changes under a printed line


class Display(Events):
    """Shows a run on standard error: a live line per build on a terminal, or else plain lines."""

    def __init__(self, screen: _Screen | None = None, prefix: str = "") -> None:
        self._screen, self._prefix = screen or _Screen(), prefix
        self._last_line = time.monotonic()
        self._stage = ""

    def __enter__(self) -> Self:
        """Start the clock, and the live lines. Results may be printed only while `paused`."""
        self._screen.started = time.monotonic()
        self._screen.start_live()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._screen.stop_live()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._screen.lock:
            self._screen.stop_live()
            self.end()
            yield
            self._screen.start_live()

    def about(self, label: str) -> "Display":
        self.end()
        return Display(self._screen, f"{one_line(label)}: ")

    def end(self) -> None:
        self._screen.set_row(self._prefix, None)

    def stage(self, name: str) -> None:
        self._stage = name
        self.note(name)
        self._screen.set_row(self._prefix, self._prefix + name)

    def note(self, message: str) -> None:
        self._last_line = time.monotonic()
        self._screen.print(self._prefix + indented(message))

    def progress(self, progress: Progress) -> None:
        line = f"{self._stage}: {_describe(progress)}"
        if self._screen.is_terminal:
            self._screen.set_row(self._prefix, self._prefix + line)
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
