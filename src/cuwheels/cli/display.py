"""Showing the progress of a run on standard error."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, SpinnerColumn, TaskID, TextColumn
from rich.progress import Progress as Bars
from rich.table import Column

from cuwheels.context import Events, Progress
from cuwheels.errors import BadInput
from cuwheels.util import GIB, first_few, format_duration, indented, one_line, printable

SECONDS_BETWEEN_PLAIN_LINES = 30
SECONDS_BETWEEN_READS = 0.1
BAR_WIDTH = 10
Verbosity = Literal["quiet", "usual", "verbose"]


class _Screen:
    """Standard error, which the builds of a run take turns to write to."""

    def __init__(self, verbosity: Verbosity = "usual") -> None:
        self.verbosity = verbosity
        self.lock = threading.RLock()
        self.started = time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.is_terminal = self._console.is_terminal and verbosity != "quiet"
        text = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._bars = Bars(
            SpinnerColumn(),
            BarColumn(BAR_WIDTH),
            TextColumn("{task.description}", markup=False, table_column=text),
            console=self._console,
            expand=True,
        )
        self._tasks: dict[str, TaskID] = {}
        self._live: Live | None = None
        self._height = 0

    def start_live(self) -> None:
        with self.lock:
            if self.is_terminal:
                # A new one each time: an old one would erase as many lines as it last drew.
                self._live = Live(
                    self._bars, console=self._console, refresh_per_second=10, transient=True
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

    def print_log(self, text: str) -> None:
        with self.lock:
            self._console.print(text)

    def show_bar(
        self, build: str, lines: list[str], done: int = 0, total: int | None = None
    ) -> None:
        """With no total, the bar only pulses."""
        with self.lock:
            if build not in self._tasks:
                self._tasks[build] = self._bars.add_task("", total=None)
            task = next(each for each in self._bars.tasks if each.id == self._tasks[build])
            task.description = "\n".join(map(one_line, lines))
            task.completed = done
            task.total = total  # `update` cannot take a total away
            self._refresh()

    def remove_bar(self, build: str) -> None:
        with self.lock:
            if build in self._tasks:
                self._bars.remove_task(self._tasks.pop(build))
                self._refresh()

    def _refresh(self) -> None:
        """Redraw at once if the height has changed, or a printed line would land in the bars."""
        height = sum(task.description.count("\n") + 1 for task in self._bars.tasks)
        if self._live and height != self._height:
            self._live.refresh()
        self._height = height


class Display(Events):
    """Shows a run on standard error: a live line per build on a terminal, or else plain lines."""

    def __init__(self, screen: _Screen | None = None, prefix: str = "") -> None:
        self._screen = screen or _Screen()
        self._prefix = prefix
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
        self._screen.remove_bar(self._prefix)

    def stage(self, name: str) -> None:
        self._stage = name
        self.note(name)
        self._screen.show_bar(self._prefix, [self._prefix + name])

    def note(self, message: str) -> None:
        if self._screen.verbosity != "quiet":
            self._print(message)

    def warning(self, message: str) -> None:
        self._print(f"warning: {message}")

    def _print(self, message: str) -> None:
        self._last_line = time.monotonic()
        self._screen.print(self._prefix + indented(message))

    def progress(self, progress: Progress) -> None:
        lines = [_work_done(progress), _work_running(progress)]
        self._update(lines, progress.done, progress.total)

    def download(self, name: str, done: int, total: int | None) -> None:
        if done == total:
            self._screen.show_bar(self._prefix, [self._prefix + self._stage])
            return
        amount = f"{done / 1e6:,.0f}"
        if total:
            amount += f" of {total / 1e6:,.0f}"
        self._update([f"{amount} MB of {name}"], done, total)

    @contextmanager
    def logging_to(self, log: Path, reword: Callable[[str], str] = str) -> Iterator[None]:
        ended = threading.Event()
        reader = threading.Thread(target=self._follow, args=(log, reword, ended), daemon=True)
        reader.start()
        try:
            yield
        finally:
            ended.set()
            reader.join()

    def _follow(self, log: Path, reword: Callable[[str], str], ended: threading.Event) -> None:
        if self._screen.verbosity != "verbose":
            return
        with log.open("a+b") as file:
            file.seek(0)
            unfinished = b""
            is_over = False
            while not is_over:
                is_over = ended.wait(SECONDS_BETWEEN_READS)
                *lines, unfinished = (unfinished + file.read()).split(b"\n")
                if is_over and unfinished:
                    lines.append(unfinished)
                texts = [self._prefix + line.decode(errors="backslashreplace") for line in lines]
                if texts:
                    self._screen.print_log(printable(reword("\n".join(texts))))

    def _update(self, lines: list[str], done: int, total: int | None) -> None:
        first, *more = lines
        first = f"{self._stage}: {first}"
        if self._screen.is_terminal:
            self._screen.show_bar(self._prefix, [self._prefix + first, *more], done, total)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_PLAIN_LINES:
            self.note("; ".join([first, *more]))


def _work_done(progress: Progress) -> str:
    steps = f"{progress.done} of {progress.total or '?'} steps ({progress.cached} cached)"
    left = ""
    if progress.seconds_left:
        left = f", about {format_duration(progress.seconds_left)} left"
    return f"{steps}, {progress.host_files} objects{left}"


def _work_running(progress: Progress) -> str:
    memory = f"{progress.memory_used / GIB:.1f} of {progress.memory_limit / GIB:.1f} GiB"
    files = ""
    if progress.current_files:
        files = f": {first_few(list(progress.current_files))}"
    return f"{progress.running} running in {memory}{files}"


def display_for(verbose: bool, quiet: bool) -> Display:
    if verbose and quiet:
        raise BadInput("--verbose and --quiet are opposites.", "Give only one.")
    if verbose:
        return Display(_Screen("verbose"))
    return Display(_Screen("quiet" if quiet else "usual"))
