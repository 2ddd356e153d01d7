"""Admitting compiler runs so that the cores stay busy and their memory stays within a limit.

A run is admitted by its expected peak. If the real sum is still too high, the newest is stopped and
retried.
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from cuwheels.files import write_atomically
from cuwheels.units import GIB

HEADROOM = 1.1
SECONDS_BETWEEN_SAVES = 5
# These need little whatever they compile.
LIGHT_TOOLS = {"preprocess": GIB // 4, "fatbinary": GIB}
_STORED = TypeAdapter(dict[str, dict[str, dict[str, int]]])


@dataclass(eq=False)
class Claim:
    """One run's share of the machine."""

    expected: int
    max_neighbours: int | None = None
    """After it was killed for memory: how many other runs may run in parallel with its retry."""
    used: int = 0
    neighbours: int = 0
    """The most other runs that it has shared the machine with."""
    is_preempted: bool = False

    @property
    def reserved(self) -> int:
        return max(self.expected, self.used)


class Scheduler:
    def __init__(self, cores: int, memory: int) -> None:
        self.cores = cores
        self.memory = memory
        self._changed = threading.Condition()
        self._waiting: list[Claim] = []
        self._running: list[Claim] = []

    def acquire(self, claim: Claim) -> None:
        with self._changed:
            self._waiting.append(claim)
            self._admit()
            self._changed.wait_for(lambda: claim in self._running)

    def release(self, claim: Claim) -> None:
        with self._changed:
            self._running.remove(claim)
            self._admit()

    def may_continue(self, claim: Claim, used: int) -> bool:
        """Record a run's memory. When the sum is too high, the newest run has to give way."""
        with self._changed:
            claim.used = used
            staying = [other for other in self._running if not other.is_preempted]
            if len(staying) > 1 and sum(other.used for other in staying) > self.memory:
                staying[-1].is_preempted = True
            return not claim.is_preempted

    def load(self) -> tuple[int, int]:
        """How many runs are under way, and the memory that they use."""
        with self._changed:
            return len(self._running), sum(claim.used for claim in self._running)

    def _admit(self) -> None:
        # A small run may pass a large one. That cannot starve it: the build system has only so
        # many jobs, and they all end up waiting here.
        for claim in list(self._waiting):
            if self._fits(claim):
                self._waiting.remove(claim)
                self._running.append(claim)
                for running in self._running:
                    running.neighbours = max(running.neighbours, len(self._running) - 1)
                self._changed.notify_all()

    def _fits(self, claim: Claim) -> bool:
        if not self._running:
            return True  # an estimate must never block a build for good
        together = [*self._running, claim]
        return (
            len(together) <= self.cores
            and sum(other.reserved for other in together) <= self.memory
            and all(
                c.max_neighbours is None or len(together) - 1 <= c.max_neighbours for c in together
            )
        )


class Peaks:
    """One recipe's memory peaks in earlier runs, in bytes, by tool, source file and target."""

    def __init__(self, path: Path, unknown: int) -> None:
        self._path = path
        self._unknown = unknown
        self._lock = threading.RLock()
        self._next_save = 0.0
        try:
            self._peaks = _STORED.validate_json(path.read_bytes())
        except (OSError, ValueError):
            self._peaks = {}
        self._highest = {
            tool: max((peak for each in by_source.values() for peak in each.values()), default=0)
            for tool, by_source in self._peaks.items()
        }

    def expected(self, tool: str, source: str, target: str) -> int:
        with self._lock:
            if by_target := self._peaks.get(tool, {}).get(source):
                return int(HEADROOM * by_target.get(target, max(by_target.values())))
            return max(LIGHT_TOOLS.get(tool, self._unknown), self._highest.get(tool, 0))

    def learn(self, tool: str, source: str, target: str, peak: int) -> None:
        with self._lock:
            by_target = self._peaks.setdefault(tool, {}).setdefault(source, {})
            by_target[target] = max(peak, by_target.get(target, 0))
            self._highest[tool] = max(peak, self._highest.get(tool, 0))
            if time.monotonic() >= self._next_save:
                self.save()

    def save(self) -> None:
        with self._lock, suppress(OSError):  # they are only hints
            self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
            write_atomically(self._path, json.dumps(self._peaks).encode())
