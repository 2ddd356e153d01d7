"""Choosing the files that a rehearsal compiles."""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from cuwheels.compiler.server import SourceFile
from cuwheels.model.recipe import RehearsalTable


@dataclass
class Sample:
    """The first `size` files of each kind that the build asks for; with no size, every file."""

    size: int | None
    rules: RehearsalTable
    asked: Counter[str] = field(default_factory=Counter)
    taken: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def left_out(self) -> int:
        return self.asked.total() - self.taken.total()

    def takes(self, file: SourceFile) -> bool:
        is_needed = any(fnmatchcase(file.source, glob) for glob in self.rules.always)
        kind = "needed by the build" if is_needed else self._kind(file)
        with self._lock:
            is_taken = is_needed or self.size is None or self.taken[kind] < self.size
            self.asked[kind] += 1
            self.taken[kind] += is_taken
        return is_taken

    def _kind(self, file: SourceFile) -> str:
        words = [_language(file)]
        pattern = self.rules.kind_pattern
        match = re.search(pattern, file.output) if pattern else None
        if match:
            words.append(match[1])
        if file.targets:
            words += ["for", *file.targets]
        return " ".join(filter(None, words))


def _language(file: SourceFile) -> str:
    if file.is_cuda:
        return "CUDA"
    return "C" if Path(file.source).suffix == ".c" else "C++"
