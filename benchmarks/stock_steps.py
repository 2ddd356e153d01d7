"""The time and memory of each compiler run of a build that cuwheels does not wrap."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from cuwheels.compiler.costs import Cost, Costs
from cuwheels.compiler.wrapper.flags import source_of, value_of

CUDA_TOOLS = ("cicc", "ptxas", "cudafe++", "fatbinary")


@dataclass
class WatchedStep:
    label: tuple
    seconds: float = 0
    peak: int = 0
    fell_at: float | None = None
    later_peak: int = 0

    def observe(self, seconds, memory):
        self.seconds = seconds
        if self.fell_at is None and memory < self.peak / 2:
            self.fell_at = seconds
        self.peak = max(self.peak, memory)
        if self.fell_at is not None:
            self.later_peak = max(self.later_peak, memory)

    @property
    def cost(self):
        later_seconds = 0 if self.fell_at is None else self.seconds - self.fell_at
        return Cost(self.peak, self.seconds, self.later_peak, later_seconds)


class StepWatcher:
    """It sees processes only when it is asked to look, so it misses each step's last moment."""

    def __init__(self):
        self.steps = {}

    def look_at(self, processes):
        for process in processes:
            with suppress(psutil.Error):
                if process not in self.steps:
                    label = _label_of(process)
                    if label is None:
                        continue
                    self.steps[process] = WatchedStep(label)
                times = process.cpu_times()
                self.steps[process].observe(times.user + times.system, process.memory_info().rss)

    def costs(self):
        costs = Costs(0)
        for step in self.steps.values():
            costs.learn(step.label, step.cost)
        return costs


def _label_of(process):
    tool = process.name()
    if tool not in (*CUDA_TOOLS, "cc1plus"):
        return None
    command = process.cmdline()
    if tool == "cc1plus":
        tool = "preprocess" if "-E" in command else "host"
    # nvcc's tools get scratch files, so the outermost compiler call has the source's name.
    sources = (source_of(parent.cmdline()) for parent in reversed(process.parents()))
    source = next(filter(None, sources), None)
    return source and (tool, Path(source).name, value_of(command, "-arch") or "")
