"""Counting a build's steps, for the progress display and the report."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

DEVICE_TOOLS = ("cicc", "ptxas")
JOURNAL_FORMAT = 1


@dataclass(frozen=True)
class Run:
    tool: str
    source: str
    target: str
    cached: bool = False
    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory: int = 0
    retries: int = 0
    started: float = 0
    """In seconds from the start of the compile stage."""
    waited: float = 0
    """For a core and for memory."""
    on_cluster: bool = False


@dataclass
class Tally:
    """Server threads only append to the lists, which needs no lock."""

    runs: list[Run] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    """In a shard, the files of other shards and of this one."""
    processors: dict[str, str] = field(default_factory=dict)
    """Each -march above the baseline, with a file that was compiled with it."""
    began: float = field(default_factory=time.monotonic)
    journal: Path | None = None
    """Gets a line for each run as it ends, since a build that is stopped leaves no report."""

    def add(self, run: Run) -> None:
        self.runs.append(run)
        if self.journal:
            with suppress(OSError), self.journal.open("a") as file:
                file.write(json.dumps({"format": JOURNAL_FORMAT, **asdict(run)}) + "\n")

    @property
    def steps_run(self) -> int:
        return sum(run.tool in DEVICE_TOOLS and not run.cached for run in self.runs)

    @property
    def steps_cached(self) -> int:
        return sum(run.tool in DEVICE_TOOLS and run.cached for run in self.runs)

    def seconds_left(self, total: int, cores: int, expected_seconds: float | None) -> float | None:
        """Assumes that no further step is cached. The recipe's figure gives way to measurements."""
        measured, count = sum(run.seconds for run in self.runs), self.steps_run
        if expected_seconds:
            weight = min(total, 8)
            measured, count = measured + weight * expected_seconds / total, count + weight
        remaining = max(0, total - self.steps_run - self.steps_cached)
        return remaining * measured / count / cores if count else None
