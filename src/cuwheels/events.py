"""How the stages tell the user what is happening, without printing."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    done: int
    total: int | None
    cached: int
    running: int
    memory_used: int
    memory_limit: int
    seconds_left: float | None


class Events(Protocol):
    def stage(self, name: str) -> None: ...

    def note(self, message: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...
