"""A build on a virtual clock: ninja, nvcc and the tools are modelled, and the scheduler is real.

A step's memory grows evenly to its peak. If it was seen to fall, it then stays at its later peak.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from cuwheels.compiler.costs import Cost
from cuwheels.compiler.scheduler import Claim, Scheduler, rank_of
from cuwheels.compiler.serving import parallel_jobs
from cuwheels.compiler.wrapper.watch import LONGEST_PAUSE
from cuwheels.context import SHARE_OF_FREE_MEMORY

INSTANT = 1e-6


@dataclass(eq=False)
class Step:
    label: tuple
    cost: Cost
    followers: list
    """The tasks that can start when it ends."""
    file: "OpenFile"
    done: float = 0
    claim: Claim | None = None

    @property
    def peak_at(self):
        return self.cost.seconds - self.cost.later_seconds

    @property
    def memory(self):
        if self.done > self.peak_at + INSTANT:
            return self.cost.later_memory
        return int(self.cost.memory * self.done / (self.peak_at or 1))

    @property
    def seconds_to_change(self):
        is_growing = self.done < self.peak_at - INSTANT
        return (self.peak_at if is_growing else self.cost.seconds) - self.done


@dataclass
class OpenFile:
    stages: list
    opened: float
    ready: list = field(default_factory=list)
    active: int = 0


@dataclass(frozen=True)
class Outcome:
    seconds: float
    busy_cores: float
    peak_memory: int
    retries: int


class Task(NamedTuple):
    label: tuple
    cost: Cost
    followers: list


def stages_of(source, targets, costs, ptx_from=None):
    """A file's stages run one after another. Each is a list of tasks that can run side by side.

    `ptx_from` names, for a target, the one whose PTX it is assembled from.
    """

    def task(tool, *followers, target=""):
        return Task((tool, source, target), costs.expected(tool, source, target), list(followers))

    if not source.endswith(".cu"):
        return [[task("preprocess", task("host"))]]
    assemblers = defaultdict(list)
    for target in targets:
        virtual = (ptx_from or {}).get(target, target)
        assemblers[virtual].append(task("ptxas", target=f"sm_{target}"))
    return [
        [task("preprocess", task("cudafe++")), *(task("preprocess") for _ in assemblers)],
        [task("cicc", *ptxas, target=f"compute_{at}") for at, ptxas in assemblers.items()],
        [task("fatbinary", task("preprocess", task("host")))],
    ]


class StockBuild:
    """ninja keeps `jobs` files open, and nvcc runs `threads` steps of each. Nothing else waits."""

    pause = float("inf")

    def __init__(self, files, cores, memory, jobs, threads):
        self.cores = cores
        self.memory = memory
        self.jobs = jobs
        self.threads = threads
        self.unopened = list(reversed(files))
        self.running = []
        self.now = self.work = self.peak = self.retries = 0

    def run(self):
        """Return None if the machine runs out of memory."""
        for _ in range(self.jobs):
            self.open_file()
        while self.running:
            speed = min(1, self.cores / len(self.running))
            work = min(self.pause, *(step.seconds_to_change for step in self.running))
            self.now += work / speed
            for step in self.running:
                step.done += work
            self.peak = max(self.peak, sum(step.memory for step in self.running))
            if self.peak > self.memory:
                return None
            for step in list(self.running):
                if step.done >= step.cost.seconds - INSTANT:
                    self.finish(step)
            self.watch()
        return Outcome(self.now, self.work / self.now, self.peak, self.retries)

    def open_file(self):
        if self.unopened:
            self.advance(OpenFile(list(self.unopened.pop()), self.now))

    def advance(self, file):
        if not file.ready and not file.active:
            if not file.stages:
                self.open_file()
                return
            file.ready = list(file.stages.pop(0))
        while file.ready and file.active < self.threads:
            file.active += 1
            self.start(Step(*file.ready.pop(0), file))

    def start(self, step):
        self.running.append(step)

    def finish(self, step):
        self.running.remove(step)
        self.work += step.cost.seconds
        step.file.active -= 1
        step.file.ready[:0] = step.followers
        self.advance(step.file)

    def watch(self):
        pass


class ScheduledBuild(StockBuild):
    """cuwheels' build. `known` is what its scheduler knows at the start."""

    pause = LONGEST_PAUSE

    def __init__(self, files, cores, memory, known, budget=None):
        super().__init__(files, cores, memory, parallel_jobs(cores, known.has_long_files), 16)
        budget = budget or int(memory * SHARE_OF_FREE_MEMORY)
        self.known = known
        self.scheduler = Scheduler(cores, budget, lambda: self.now)
        self.watched = 0

    def start(self, step):
        rank = rank_of(self.known, step.label[1], step.file.opened)
        step.claim = Claim(step.label, self.known, lambda: self.running.append(step), rank)
        self.scheduler.submit(step.claim)

    def finish(self, step):
        self.known.learn(step.label, step.cost)
        self.scheduler.release(step.claim)
        super().finish(step)

    def watch(self):
        if self.now - self.watched < self.pause - INSTANT:
            return
        self.watched = self.now
        for step in list(self.running):
            if not self.scheduler.may_continue(step.claim, step.memory):
                if step.done > step.peak_at:
                    peak = step.cost.memory
                else:
                    peak = step.memory
                stopped = step.claim
                step.claim = step.claim.retry(peak)
                step.done = 0
                self.running.remove(step)
                self.retries += 1
                self.scheduler.release(stopped)
                self.scheduler.submit(step.claim)


def best_stock(files, cores, memory):
    """The fastest MAX_JOBS and NVCC_THREADS that are not killed, and their outcome."""
    widest = max(len(stage) for stages in files for stage in stages)
    settings = product(range(1, min(cores, len(files)) + 1), range(1, widest + 1))
    outcomes = {each: StockBuild(files, cores, memory, *each).run() for each in settings}
    safe = [(each, outcome) for each, outcome in outcomes.items() if outcome]
    return min(safe, key=lambda pair: pair[1].seconds, default=((0, 0), None))
