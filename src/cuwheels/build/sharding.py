"""Dividing a build's CUDA files among machines that never talk to each other."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import mean

from cuwheels.errors import BadInput


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            message = f"Invalid --shard {text}: expected I/N, with I at most N."
            raise BadInput(message, "Write it like 2/4.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def share_of(self, sources: Iterable[str], seconds: dict[str, float]) -> list[str]:
        """Deal out the files, the longest first, and return this shard's.

        `seconds` must be the same on every machine, so it is the recipe's and not a measurement.
        """
        usual = mean(seconds.values() or [1])

        def cost(source: str) -> float:
            name = Path(source).name
            return next((s for glob, s in seconds.items() if fnmatchcase(name, glob)), usual)

        loads = [0.0] * self.count
        share = []
        for source in sorted(set(sources), key=lambda source: (-cost(source), source)):
            lightest = loads.index(min(loads))
            loads[lightest] += cost(source)
            if lightest == self.number - 1:
                share.append(source)
        return share
