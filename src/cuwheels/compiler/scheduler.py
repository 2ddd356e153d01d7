"""Admitting compiler runs so that the cores stay busy and their memory stays within a limit.

A run is admitted by its expected peak, and by when that comes. If the real sum is still too high,
one is stopped and retried. Nothing here waits or reads the real time, so a simulation can run it.
"""

import bisect
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from cuwheels.compiler.costs import Cost, Costs, Label

HEADROOM = 1.05
# For each second that a file is expected to take, it counts as having waited this many.
HEAD_START = 10
# How many of each tool's waiting runs are looked at, so that a long queue costs no time.
LOOKAHEAD = 16
# A run that will fall is taken to hold its peak for this share of the time that it grew.
LATE_FALL = 0.05
SECONDS_BETWEEN_FORECASTS = 1


@dataclass(eq=False)
class Claim:
    """One run's share of the machine."""

    label: Label
    costs: Costs
    on_start: Callable[[], None]
    rank: float
    """The lowest goes first."""
    least: int = 0
    """For a retry: it is known to need this much."""
    max_neighbours: int | None = None
    """After the kernel killed it: how many other runs may run in parallel with its retry."""
    expected: Cost = field(default=Cost(0))
    started: float = 0
    used: int = 0
    highest: int = 0
    """Since it started, or since it fell."""
    fell_at: float | None = None
    """When it gave back most of its memory, as cicc does at the end of its C++ front end."""
    neighbours: int = 0
    """The most other runs that it has shared the machine with."""
    overtook: "Claim | None" = None
    """The waiting run that it was started ahead of."""
    is_preempted: bool = False

    @property
    def reserved(self) -> int:
        if self.fell_at is not None and self.expected.later_memory:
            return max(int(HEADROOM * self.expected.later_memory), self.used)
        return max(int(HEADROOM * self.expected.memory), self.least, self.used)

    @property
    def is_growing(self) -> bool:
        """Whether it is known to grow evenly to its peak and then fall, as cicc does."""
        cost = self.expected
        is_as_expected = not self.least and self.used < HEADROOM * cost.memory
        return cost.has_fall and self.fell_at is None and is_as_expected

    @property
    def seconds_to_fall(self) -> float:
        """Judged by its memory and not by the clock, since machines differ in speed."""
        left = max(0, 1 - self.used / self.expected.memory)
        return (left + LATE_FALL) * self.expected.growing_seconds

    def memory_in(self, seconds: float) -> float:
        """What a growing run is expected to use that much later."""
        cost = self.expected
        if seconds > self.seconds_to_fall:
            return HEADROOM * cost.later_memory
        return HEADROOM * min(cost.memory, self.used + cost.memory * seconds / cost.growing_seconds)

    def seconds_left(self, now: float) -> float:
        """How long it is expected to keep what it has reserved."""
        if self.is_growing:
            return 0  # as it grows, others are let in by their turn
        if self.fell_at is not None:
            return self.expected.later_seconds - (now - self.fell_at)
        return self.expected.seconds - (now - self.started)

    def retry(self, peak: int) -> "Claim":
        """The next try of a run that was stopped, or that the kernel killed."""
        least = max(self.least, int(HEADROOM * peak))
        neighbours = self.max_neighbours
        if not self.is_preempted:
            least = max(self.least, 2 * peak)
            neighbours = self.neighbours // 2
        return Claim(self.label, self.costs, self.on_start, self.rank, least, neighbours)


def rank_of(costs: Costs, source: str, first_seen: float) -> float:
    """Long files go first, so that none is left for the end. Any file's turn comes in time."""
    return first_seen - HEAD_START * costs.file_seconds(source)


def highest_sum(claims: list[Claim]) -> int:
    """The most memory that the runs will use at once, which is just before one of them falls."""
    growing = [claim for claim in claims if claim.is_growing]
    steady = sum(claim.reserved for claim in claims if not claim.is_growing)
    sums = (sum(c.memory_in(at) for c in growing) for at in {c.seconds_to_fall for c in growing})
    return steady + int(max(sums, default=0))


class Scheduler:
    def __init__(
        self, cores: int, memory: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.cores = cores
        self.memory = memory
        self.clock = clock
        self._lock = threading.Lock()
        self._waiting: dict[str, list[Claim]] = defaultdict(list)
        self._running: list[Claim] = []
        self._blocked: Claim | None = None
        self._next_forecast = 0.0

    def submit(self, claim: Claim) -> None:
        """Call the claim's `on_start` when its turn comes, which may be at once."""
        with self._lock:
            bisect.insort(self._waiting[claim.label[0]], claim, key=_rank)
            self._admit()

    def release(self, claim: Claim) -> None:
        with self._lock:
            self._running.remove(claim)
            self._admit()

    def may_continue(self, claim: Claim, used: int) -> bool:
        """Record a run's memory. When the sum is too high, one run has to give way."""
        with self._lock:
            claim.used = used
            claim.highest = max(claim.highest, used)
            # A dip before the expected peak is not the fall that follows it.
            has_peaked = claim.highest > claim.expected.memory / 4
            if claim.fell_at is None and has_peaked and used < claim.highest / 2:
                claim.fell_at = self.clock()
                claim.highest = used
                self._admit()
            elif self._blocked and claim.is_growing and self.clock() >= self._next_forecast:
                self._next_forecast = self.clock() + SECONDS_BETWEEN_FORECASTS
                self._admit()
            staying = [other for other in self._running if not other.is_preempted]
            if len(staying) > 1 and sum(other.used for other in staying) > self.memory:
                # The oldest always stays, so the build always moves on.
                max(staying[1:], key=self._memory_per_second).is_preempted = True
            return not claim.is_preempted

    def load(self) -> tuple[int, int]:
        """How many runs are under way, and the memory that they use."""
        with self._lock:
            return len(self._running), sum(claim.used for claim in self._running)

    def current_files(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(dict.fromkeys(claim.label[1] for claim in self._running))

    def _memory_per_second(self, claim: Claim) -> float:
        """What stopping it would free, for the work that would be lost."""
        return claim.used / (1 + self.clock() - claim.started)

    def _admit(self) -> None:
        while len(self._running) < self.cores and (claim := self._next()):
            self._waiting[claim.label[0]].remove(claim)
            self._running.append(claim)
            claim.started = self.clock()
            for running in self._running:
                running.neighbours = max(running.neighbours, len(self._running) - 1)
            claim.on_start()

    def _next(self) -> Claim | None:
        """Pick the first run in line if it fits, or else one that may overtake it.

        Those that overtake must together leave room for it, or be expected to end before it could
        start. So it waits only about as long as the runs that started before it take.
        """
        line = [claim for queue in self._waiting.values() for claim in queue[:LOOKAHEAD]]
        if not line:
            return None
        line.sort(key=_rank)
        first = self._blocked or line[0]
        free = self.memory - sum(claim.reserved for claim in self._running)
        # An estimate must never block a build for good.
        if self._fits(first, free) or not self._running or self._fits_in_turn(first):
            self._blocked = None
            return first
        self._blocked = first
        overtakers = [claim for claim in self._running if claim.overtook is first]
        if first.max_neighbours is not None and len(overtakers) >= first.max_neighbours:
            return None
        spare = self.memory - first.reserved - sum(claim.reserved for claim in overtakers)
        free = self.memory - highest_sum(self._running)
        wait = min(claim.seconds_left(self.clock()) for claim in self._running)
        for claim in line:
            if claim is first or not self._fits(claim, free):
                continue
            if claim.reserved <= spare or 0 < claim.expected.seconds < wait:
                claim.overtook = first
                return claim
        return None

    def _fits(self, claim: Claim, free: int) -> bool:
        claim.expected = claim.costs.expected(*claim.label)  # more is known than when it came
        return claim.reserved <= free and self._may_be_neighbour(claim)

    def _fits_in_turn(self, claim: Claim) -> bool:
        """Whether it fits because the peaks come one after another."""
        return self._may_be_neighbour(claim) and highest_sum([*self._running, claim]) <= self.memory

    def _may_be_neighbour(self, claim: Claim) -> bool:
        return all(
            each.max_neighbours is None or len(self._running) <= each.max_neighbours
            for each in (*self._running, claim)
        )


def _rank(claim: Claim) -> float:
    return claim.rank
