"""Memory peaks of earlier runs, which predict the next ones."""

import json
import threading
from pathlib import Path

from cuwheels.files import write_atomically

GIB = 2**30
HEADROOM = 1.1
# These need little whatever they compile.
LIGHT_TOOLS = {"preprocess": GIB // 4, "fatbinary": GIB}


class Peaks:
    """One recipe's peaks in bytes, by tool, source file and target."""

    def __init__(self, path: Path, unknown: int) -> None:
        self._path = path
        self._unknown = unknown
        self._lock = threading.Lock()
        try:
            self._peaks: dict[str, dict[str, dict[str, int]]] = json.loads(path.read_bytes())
        except (OSError, ValueError):
            self._peaks = {}

    def expected(self, tool: str, source: str, target: str) -> int:
        with self._lock:
            by_source = self._peaks.get(tool, {})
            if by_target := by_source.get(source):
                return int(HEADROOM * by_target.get(target, max(by_target.values())))
            others = [peak for by_target in by_source.values() for peak in by_target.values()]
            return max([LIGHT_TOOLS.get(tool, self._unknown), *others])

    def learn(self, tool: str, source: str, target: str, peak: int) -> None:
        """Keep the highest: a run that ccache answered says nothing about the compiler."""
        with self._lock:
            by_target = self._peaks.setdefault(tool, {}).setdefault(source, {})
            if peak > by_target.get(target, 0):
                by_target[target] = peak
                write_atomically(self._path, json.dumps(self._peaks).encode())
