"""What every stage of a run shares: the cache, events, the network and resource limits."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cuwheels import machine
from cuwheels.cache import Cache
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.machine import ResourceLimits

# The rest is for cuwheels, the build system and the page cache.
SHARE_OF_FREE_MEMORY = 0.9


@dataclass(frozen=True)
class Progress:
    done: int
    total: int | None
    cached: int
    running: int
    memory_used: int
    memory_limit: int
    seconds_left: float | None
    host_files: int = 0
    """How many objects gcc has made, those of CUDA files among them."""
    current_files: tuple[str, ...] = ()
    """The names of the files that are being compiled."""


class Events:
    """How the stages tell the user what is happening, without printing. This one is silent."""

    def stage(self, name: str) -> None: ...

    def note(self, message: str) -> None: ...

    def warning(self, message: str) -> None:
        """Unlike a note, this is also shown under --quiet."""
        self.note(f"warning: {message}")

    def progress(self, progress: Progress) -> None: ...

    def download(self, name: str, done: int, total: int | None) -> None:
        """Report how many bytes have arrived. Any thread may call this."""

    def logging_to(
        self, log: Path, reword: Callable[[str], str] = str
    ) -> AbstractContextManager[None]:
        """Follow the log that commands write inside the block. `reword` edits each line."""
        return nullcontext()

    def about(self, label: str) -> "Events":
        """Return the events of one of several builds that run in parallel."""
        return self

    def end(self) -> None:
        """Say that this build is over."""


@dataclass(frozen=True)
class Context:
    cache: Cache = field(default_factory=Cache.default)
    events: Events = field(default_factory=Events)
    offline: bool = False
    jobs: int | None = None
    memory: int | None = None
    """The most that the user allows the compilers, in bytes."""

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"--jobs {self.jobs} would run nothing.", "Give 1 or more.")

    @cached_property
    def limits(self) -> ResourceLimits:
        cores = self.jobs or machine.usable_cores()
        free = int(machine.usable_memory() * SHARE_OF_FREE_MEMORY)
        return ResourceLimits(cores, min(free, self.memory or free))

    def require_network(self, needed: str) -> None:
        if self.offline:
            raise FetchFailed(
                f"{needed} has not been fetched, and this run is offline.",
                "Run `cuwheels fetch` with the same options and cache where there is a network.",
            )
