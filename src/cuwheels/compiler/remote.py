"""A step cache that machines share. Whatever goes wrong with it costs only time."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from typing import TypeVar

from cuwheels.stores import Store, open_store

_Result = TypeVar("_Result")
PATIENCE_SECONDS = 60.0
FAILURES_TO_GIVE_UP = 3
UPLOADERS = 4


@dataclass(frozen=True)
class Remote:
    location: str
    store: Store
    writable: bool


def open_remote(location: str, access: str | None, is_pinned_source: bool) -> Remote:
    """Open a shared cache. Its writers are trusted, so by default only pinned sources write."""
    return Remote(location, open_store(location), access == "write" if access else is_pinned_source)


class RemoteCache:
    """One build's use of a remote. Uploads run in the background until `close`."""

    def __init__(self, remote: Remote, note: Callable[[str], None]) -> None:
        self.remote, self._note = remote, note
        self._failures: Counter[str] = Counter()
        self._complaints: set[str] = set()
        self._uploads: Queue[tuple[str, Path, bool] | None] = Queue()
        self._uploaders = []
        if remote.writable:
            self._uploaders = [_start(self._upload_all) for _ in range(UPLOADERS)]

    def download(self, name: str) -> bytes | None:
        return self._attempt("reading", lambda: self.remote.store.read(name))

    def upload(self, name: str, path: Path, replace: bool) -> None:
        if self.remote.writable:
            self._uploads.put((name, path, replace))

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for _ in self._uploaders:
            self._uploads.put(None)
        for uploader in self._uploaders:
            uploader.join(max(0, deadline - time.monotonic()))
        if any(uploader.is_alive() for uploader in self._uploaders):
            self.complain("there was no time left to upload every step")

    def complain(self, problem: str) -> None:
        if problem not in self._complaints:
            self._complaints.add(problem)
            self._note(f"warning: the remote cache: {problem}.")

    def _upload_all(self) -> None:
        for name, path, replace in iter(self._uploads.get, None):
            self._upload(name, path, replace)

    def _upload(self, name: str, path: Path, replace: bool) -> None:
        def write() -> None:
            if replace or self.remote.store.size(name) is None:
                self.remote.store.write(name, path.read_bytes())

        self._attempt("writing", write)

    def _attempt(self, doing: str, call: Callable[[], _Result]) -> _Result | None:
        """Call the store in a thread, since a stalled file system cannot be interrupted."""
        if self._failures[doing] >= FAILURES_TO_GIVE_UP:
            return None
        answer: Future[_Result] = Future()

        def run() -> None:
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

        _start(run)
        try:
            result = answer.result(PATIENCE_SECONDS)
        except Exception as error:
            self._failures[doing] += 1
            if self._failures[doing] == 1:
                self.complain(f"{doing} failed: {str(error).rstrip('.') or 'it is too slow'}")
            elif self._failures[doing] >= FAILURES_TO_GIVE_UP:
                self.complain(f"{doing} keeps failing, so this build goes on without that")
            return None
        self._failures[doing] = 0
        return result


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
