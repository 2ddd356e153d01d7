"""A step cache that machines share. Whatever goes wrong with it costs only time."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Queue
from typing import TypeVar

import requests

from cuwheels import limits
from cuwheels.errors import BadInput
from cuwheels.fetch.http import TIMEOUT, retried
from cuwheels.stores import Forbidden, Store, open_store
from cuwheels.text import without_logins
from cuwheels.units import MIB

_Result = TypeVar("_Result")
PATIENCE_SECONDS = 60.0
FAILURES_TO_PAUSE = 3
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 30, 900
UPLOADERS = 4
Upload = tuple[str, Path, bool]  # the name, the file, and whether it replaces what is there


@dataclass(frozen=True)
class StaticCopy:
    """A remote cache's directory on a plain web server."""

    url: str

    def read(self, name: str) -> bytes | None:
        try:
            return retried(lambda: self._get(name), on=requests.RequestException)
        except requests.RequestException as error:
            raise OSError(without_logins(str(error))) from None

    def _get(self, name: str) -> bytes | None:
        with requests.get(f"{self.url}/{name}", stream=True, timeout=TIMEOUT) as response:
            if response.status_code == requests.codes.not_found:
                return None
            if response.status_code == requests.codes.forbidden:
                raise Forbidden(name)
            response.raise_for_status()
            entry = bytearray()
            for block in response.iter_content(MIB):
                entry += block
                if len(entry) > limits.CACHE_ENTRY:  # cut short, it counts as damaged
                    break
            return bytes(entry)


@dataclass(frozen=True)
class Remote:
    location: str
    store: Store | StaticCopy
    writable: bool


def open_remote(location: str, access: str | None, is_pinned_source: bool) -> Remote:
    """Open a shared cache. Its writers are trusted, so by default only pinned sources write."""
    if not location.startswith(("http://", "https://")):
        writable = access == "write" if access else is_pinned_source
        return Remote(location, open_store(location), writable)
    if access == "write":
        fix = "Leave out --remote-access, or give the directory or bucket that it serves."
        raise BadInput(f"{without_logins(location)} can only be read.", fix)
    return Remote(location, StaticCopy(location.rstrip("/")), writable=False)


@dataclass
class _Health:
    """After several failures in a row a store is left alone, for longer each time."""

    failures: int = 0
    pause: float = 0
    paused_until: float = 0

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self.paused_until

    def note_failure(self) -> None:
        self.failures += 1
        if self.failures >= FAILURES_TO_PAUSE and not self.is_paused:
            self.pause = min(2 * self.pause or FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            self.paused_until = time.monotonic() + self.pause


class RemoteCache:
    """One build's use of a remote. Uploads run in the background until `close`."""

    def __init__(self, remote: Remote, note: Callable[[str], None]) -> None:
        self.remote, self._note = remote, note
        self._health: dict[str, _Health] = defaultdict(_Health)
        self._put_off: list[Upload] = []
        self._was_refused = self._has_served = False
        self._complaints: set[str] = set()
        self._uploads: Queue[Upload | None] = Queue()
        self._uploaders = []
        if remote.writable:
            self._uploaders = [_start(self._upload_all) for _ in range(UPLOADERS)]

    def download(self, name: str) -> bytes | None:
        def read() -> bytes | None:
            try:
                return self.remote.store.read(name)
            except Forbidden:
                self._was_refused = True
                return None

        entry = self._attempt("reading", read)
        self._has_served |= entry is not None
        return entry

    def upload(self, name: str, path: Path, replace: bool) -> None:
        if self.remote.writable:
            self._uploads.put((name, path, replace))

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._finish_uploads(deadline)
        if self._put_off and time.monotonic() < deadline:  # the store may be back by now
            again, self._put_off, self._health["writing"] = self._put_off, [], _Health()
            for upload in again:
                self._uploads.put(upload)
            self._uploaders = [_start(self._upload_all) for _ in range(UPLOADERS)]
            self._finish_uploads(deadline)
        if any(uploader.is_alive() for uploader in self._uploaders):
            self.complain("there was no time left to upload every step")
        elif self._put_off:
            self.complain(f"{len(self._put_off)} results could not be uploaded")
        if self._was_refused and not self._has_served:
            self.complain(
                "it answered 403, so either it had none of these steps or it needs a login"
            )

    def complain(self, problem: str) -> None:
        if problem not in self._complaints:
            self._complaints.add(problem)
            self._note(f"warning: the remote cache: {problem}.")

    def _finish_uploads(self, deadline: float) -> None:
        for _ in self._uploaders:
            self._uploads.put(None)
        for uploader in self._uploaders:
            uploader.join(max(0, deadline - time.monotonic()))

    def _upload_all(self) -> None:
        for upload in iter(self._uploads.get, None):
            if not self._attempt("writing", partial(self._write, *upload)):
                self._put_off.append(upload)

    def _write(self, name: str, path: Path, replace: bool) -> bool:
        store = self.remote.store
        assert not isinstance(store, StaticCopy)
        with suppress(Forbidden):
            if not replace and store.size(name) is not None:
                return True
        store.write(name, path.read_bytes())
        return True

    def _attempt(self, doing: str, call: Callable[[], _Result]) -> _Result | None:
        """Call the store in a thread, since a stalled file system cannot be interrupted."""
        if (health := self._health[doing]).is_paused:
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
            health.note_failure()
            if health.failures == 1:
                self.complain(f"{doing} failed: {str(error).rstrip('.') or 'it is too slow'}")
            elif health.is_paused:
                self.complain(f"{doing} keeps failing, so it is tried only now and then")
            return None
        self._health[doing] = _Health()
        return result


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
