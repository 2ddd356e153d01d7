"""Admitting compiler runs so that the cores stay busy and the memory is never overdrawn."""

import threading
from dataclasses import dataclass


@dataclass(eq=False)
class Claim:
    """One run's share of the machine."""

    expected: int
    most_beside: int | None = None
    """After a kill for memory: how many other runs it tolerates."""
    used: int = 0
    crowd: int = 0
    """The most other runs that it has shared the machine with."""
    told_to_yield: bool = False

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
            staying = [other for other in self._running if not other.told_to_yield]
            if len(staying) > 1 and sum(other.used for other in staying) > self.memory:
                staying[-1].told_to_yield = True
            return not claim.told_to_yield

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
                    running.crowd = max(running.crowd, len(self._running) - 1)
                self._changed.notify_all()

    def _fits(self, claim: Claim) -> bool:
        if not self._running:
            return True  # an estimate must never block a build for good
        together = [*self._running, claim]
        return (
            len(together) <= self.cores
            and sum(other.reserved for other in together) <= self.memory
            and all(c.most_beside is None or len(together) - 1 <= c.most_beside for c in together)
        )
