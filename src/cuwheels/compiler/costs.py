"""What steps have cost in time and memory, and so what the next one is likely to."""

import bisect
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from cuwheels.model.report import StepRun
from cuwheels.util import GIB, write_atomically

COSTS_PREFIX = "costs-v1/"  # in a remote cache
SECONDS_BETWEEN_SAVES = 5
LONG_FILE_SECONDS = 30
# The memory of a tool that has not been measured yet. cicc, gcc and ld take the recipe's figure.
LIGHT_TOOLS = {"preprocess": GIB // 4, "fatbinary": GIB // 2, "cudafe++": GIB, "ptxas": GIB}
Label = tuple[str, str, str]  # the tool, the source file and the target


class Cost(NamedTuple):
    memory: NonNegativeInt
    seconds: NonNegativeFloat = 0.0
    later_memory: NonNegativeInt = 0
    """The peak after the step has given back most of its memory; 0 if it never does."""
    later_seconds: NonNegativeFloat = 0.0
    """How long it then goes on."""

    @property
    def growing_seconds(self) -> float:
        return self.seconds - self.later_seconds

    @property
    def has_fall(self) -> bool:
        """Whether it frees most of its memory midway. A drop in its last second does not count."""
        return bool(self.memory) and min(self.later_seconds, self.growing_seconds) >= 1

    def merged(self, other: "Cost") -> "Cost":
        """The higher memory of two runs. The times are those of one, so that they fit together."""
        timed = max(self, other, key=lambda cost: (cost.has_fall, cost.seconds, cost))
        later_memory = max(self.later_memory, other.later_memory)
        return timed._replace(memory=max(self.memory, other.memory), later_memory=later_memory)

    @classmethod
    def of(cls, run: StepRun) -> "Cost":
        seconds = round(run.cpu_seconds, 1)
        later_seconds = round(run.later_cpu_seconds, 1)
        return cls(run.peak_memory, seconds, run.later_memory, later_seconds)


class _Stored(BaseModel):
    format: Literal[1]
    steps: dict[str, dict[str, dict[str, Cost]]]


class Costs:
    """One recipe's costs, by tool, source file and target. They are only hints."""

    def __init__(self, unknown_memory: int, path: Path | None = None) -> None:
        self._unknown_memory = unknown_memory
        self._path = path
        self._lock = threading.RLock()
        self._next_save = 0.0
        self._steps: dict[str, dict[str, dict[str, Cost]]] = defaultdict(dict)
        # By the tool and the first words of a file's name, in order of memory.
        self._similar: dict[tuple[str, ...], list[Cost]] = defaultdict(list)

    def expected(self, tool: str, source: str, target: str) -> Cost:
        """The step's own cost, or else that of the files whose names begin most like its own."""
        with self._lock:
            by_target = self._steps[tool].get(source)
            if by_target:
                return by_target.get(target) or max(by_target.values())
            for group in reversed(_groups(tool, source)):
                similar = self._similar.get(group)
                if similar:
                    # The upper quartile, so that one huge file does not inflate every estimate.
                    return similar[3 * len(similar) // 4]
        return Cost(min(LIGHT_TOOLS.get(tool, self._unknown_memory), self._unknown_memory))

    def sources(self, tool: str) -> list[str]:
        """The files whose own cost is known."""
        with self._lock:
            return list(self._steps[tool])

    @property
    def has_long_files(self) -> bool:
        return self.file_seconds(".cu") >= LONG_FILE_SECONDS

    def file_seconds(self, source: str) -> float:
        """How long the file takes for one target."""
        tools = ("cicc", "ptxas") if source.endswith(".cu") else ("host",)
        return sum(self.expected(tool, source, "").seconds for tool in tools)

    def learn(self, label: Label, cost: Cost) -> None:
        with self._lock:
            self._add(label, cost)
            if time.monotonic() >= self._next_save:
                self.save()

    def merge(self, stored: bytes) -> None:
        """Add what `to_bytes` wrote. Anything else is ignored."""
        with self._lock, suppress(ValueError):
            for tool, by_source in _Stored.model_validate_json(stored).steps.items():
                for source, by_target in by_source.items():
                    for target, cost in by_target.items():
                        self._add((tool, source, target), cost)

    def to_bytes(self) -> bytes:
        """One line for each file of each tool, so that a shipped copy can be reviewed."""
        with self._lock:
            text = json.dumps({"format": 1, "steps": self._steps}, sort_keys=True)
        return re.sub(r'("[^"]*": \{)', r"\n\1", text).replace(" \n", "\n").encode() + b"\n"

    def save(self) -> None:
        with self._lock, suppress(OSError):
            self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
            if self._path:
                with suppress(FileNotFoundError):  # another build may have learned more
                    self.merge(self._path.read_bytes())
                write_atomically(self._path, self.to_bytes())

    def _add(self, label: Label, cost: Cost) -> None:
        """Keep the highest figures, since different calls can share a label."""
        tool, source, target = label
        by_target = self._steps[tool].setdefault(source, {})
        old = by_target.get(target)
        new = cost.merged(old or cost)
        by_target[target] = new
        if new != old:
            for similar in (self._similar[group] for group in _groups(tool, source)):
                if old:
                    del similar[bisect.bisect_left(similar, old)]
                bisect.insort(similar, new)


def _groups(tool: str, source: str) -> list[tuple[str, ...]]:
    """From all of the tool's files of one language, down to the file itself."""
    stem, _, language = source.rpartition(".")
    words = (tool, language, *re.split(r"[\W_]+", stem))
    return [words[:length] for length in range(2, len(words) + 1)]
