"""Showing a run: a live line on a terminal, plain lines anywhere else."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from cuwheels.events import Progress
from cuwheels.limits import GIB
from cuwheels.text import indented, one_line

SECONDS_BETWEEN_PLAIN_LINES = 30


class Display:
    """Writes to standard error, which leaves standard output to results."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._status = Status("", console=self._console) if self._console.is_terminal else None
        self._started = self._last_line = time.monotonic()
        self._stage = ""

    def __enter__(self) -> Self:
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
        line = f"{self._stage}: {describe(progress)}"
        if self._status:
            self._status.update(Text(line))
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_PLAIN_LINES:
            self.note(line)


def describe(progress: Progress) -> str:
    parts = [
        f"{progress.done} of {progress.total or '?'} steps ({progress.cached} cached)",
        f"{progress.running} running",
        f"{progress.memory_used / GIB:.1f} of {progress.memory_limit / GIB:.1f} GiB",
    ]
    if progress.seconds_left:
        parts.append(f"about {duration(progress.seconds_left)} left")
    return ", ".join(parts)


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
