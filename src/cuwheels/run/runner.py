"""What every runner offers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

RunnerName = Literal["auto", "container", "sandbox", "host"]
FIXED_ROOT = Path("/cuwheels")


@dataclass(frozen=True)
class Mount:
    """A folder on this machine, and the path at which a job sees it."""

    host: Path
    seen: Path
    writable: bool = False


@dataclass(frozen=True)
class Job:
    argv: Sequence[str | Path]
    cwd: Path
    env: dict[str, str]
    mounts: Sequence[Mount]
    gpu: bool = False
    """Whether the job may use the machine's GPUs."""


class Runner(Protocol):
    name: str
    isolated: bool
    """True if jobs see fixed paths, no network and none of the user's files."""

    def seen_at(self, role: str, host: Path) -> Path:
        """Where jobs see the folder that plays `role`, such as "cuda" or "work"."""

    def command(self, job: Job) -> AbstractContextManager[list[str]]:
        """The command line that runs `job` with exactly its environment.

        If the block is left by an exception, whatever the command started is ended.
        """
