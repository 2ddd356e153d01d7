"""Memory peaks of earlier runs, which predict the next ones."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from cuwheels.files import write_atomically
from cuwheels.limits import GIB

HEADROOM = 1.1
SECONDS_BETWEEN_SAVES = 5
# These need little whatever they compile.
LIGHT_TOOLS = {"preprocess": GIB // 4, "fatbinary": GIB}
_STORED = TypeAdapter(dict[str, dict[str, dict[str, int]]])


class Peaks:
    """One recipe's peaks in bytes, by tool, source file and target."""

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
