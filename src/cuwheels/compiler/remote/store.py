"""A step cache that machines share. Whatever goes wrong with it costs only time."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import Queue
from typing import TypeVar

from cuwheels.compiler.remote.pack_reader import PackReader
from cuwheels.compiler.remote.static_copy import GitHubReleases, HubRepository, StaticCopy
from cuwheels.context import Events
from cuwheels.errors import BadInput, Stopped
from cuwheels.fetch.stores import Forbidden, Store, hosted_repository, open_store
from cuwheels.util import without_logins

_Result = TypeVar("_Result")
PATIENCE_SECONDS = 60.0
FAILURES_TO_PAUSE = 3
FIRST_PAUSE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 900
UPLOADERS = 4
SECONDS_FOR_UPLOADS = 900
SECONDS_FOR_UPLOADS_WHEN_STOPPED = 30
Content = Callable[[], bytes | None]  # read when its turn comes; None if it is not to be sent
Upload = tuple[str, Content, bool]  # with its name, and whether it replaces what is there


@dataclass(frozen=True)
class Remote:
    location: str
    store: Store | StaticCopy
    writable: bool
    is_asked_to_write: bool = False
    """Without this, a published site is only read."""
    has_only_packs: bool = False

    @property
    def identity(self) -> str:
        """A name for it that does not depend on how its location was written."""
        if "://" in self.location:
            return without_logins(self.location).rstrip("/")
        return str(Path(self.location).expanduser().resolve())

    def for_unpinned_sources(self) -> "Remote":
        """Its writers are trusted, so these write only if the user asks for it."""
        return replace(self, writable=self.is_asked_to_write)


def open_remote(location: str, access: str | None) -> Remote:
    """Open a shared cache."""
    hosted = hosted_repository(location)
    if hosted:
        service, repository = hosted
        kinds: dict[str, type[StaticCopy]] = {"hf": HubRepository, "github": GitHubReleases}
        copy = kinds[service](repository)
        remote = Remote(location, copy, writable=False, has_only_packs=True)
        fix = "Leave out --remote-access. `cuwheels publish --compile-results` adds to it."
    elif location.startswith(("http://", "https://")):
        remote = Remote(location, StaticCopy(location), writable=False)
        fix = "Leave out --remote-access, or give the directory or bucket that it serves."
    else:
        return Remote(location, _open_store(location), access != "read", access == "write")
    if access == "write":
        raise BadInput(f"{without_logins(location)} can only be read.", fix)
    return remote


def _open_store(location: str) -> Store:
    if "://" in location and not location.startswith(("s3://", "file://")):
        kinds = "a directory, s3://BUCKET/PREFIX, https://HOST/PATH, hf://OWNER/NAME"
        message = f"'{location.partition('://')[0]}://' is not a store."
        raise BadInput(message, f"Give {kinds} or github://OWNER/NAME.")
    return open_store(location)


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
    """A remote in use. Uploads run in the background until `close`."""

    def __init__(self, remote: Remote, warn: Callable[[str], None]) -> None:
        self.remote = remote
        self._warn = warn
        self._health: dict[str, _Health] = defaultdict(_Health)
        self._postponed: list[Upload] = []
        self._was_refused = False
        self._has_served = False
        self._warnings: set[str] = set()
        self._packs = PackReader(remote.store, self.warn_once)
        self._uploads: Queue[Upload | None] = Queue()
        self._uploaders = []
        if remote.writable:
            self._uploaders = [_start(self._upload_all) for _ in range(UPLOADERS)]

    def download(self, name: str) -> bytes | None:
        def read() -> bytes | None:
            try:
                return self._packs.read(name) or self._read_loose(name)
            except Forbidden:
                self._was_refused = True
                return None

        entry = self._attempt("reading", read)
        self._has_served |= entry is not None
        return entry

    def upload(self, name: str, content: Content, replace: bool) -> None:
        if self.remote.writable:
            self._uploads.put((name, content, replace))

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._finish_uploads(deadline)
        if self._postponed and time.monotonic() < deadline:  # the store may be back by now
            again = self._postponed
            self._postponed = []
            self._health["writing"] = _Health()
            for upload in again:
                self._uploads.put(upload)
            self._uploaders = [_start(self._upload_all) for _ in range(UPLOADERS)]
            self._finish_uploads(deadline)
        if any(uploader.is_alive() for uploader in self._uploaders):
            self.warn_once("there was no time left to upload every step")
        elif self._postponed:
            self.warn_once(f"{len(self._postponed)} results could not be uploaded")
        if self._was_refused and not self._has_served:
            self.warn_once(
                "it answered 401 or 403, so either it had none of these steps or it needs a login"
            )
        if isinstance(self.remote.store, StaticCopy):
            self.remote.store.close()

    def warn_once(self, problem: str) -> None:
        if problem not in self._warnings:
            self._warnings.add(problem)
            self._warn(f"the remote cache: {problem}.")

    def _read_loose(self, name: str) -> bytes | None:
        if not self.remote.has_only_packs:
            return self.remote.store.read(name)
        if not self._packs.has_index():
            self.warn_once(f"{self.remote.location} has no compile results, or is not public")
        return None

    def _finish_uploads(self, deadline: float) -> None:
        for _ in self._uploaders:
            self._uploads.put(None)
        for uploader in self._uploaders:
            uploader.join(max(0, deadline - time.monotonic()))

    def _upload_all(self) -> None:
        for upload in iter(self._uploads.get, None):
            if not self._attempt("writing", partial(self._write, *upload)):
                self._postponed.append(upload)

    def _write(self, name: str, content: Content, replace: bool) -> bool:
        store = self.remote.store
        assert not isinstance(store, StaticCopy)
        if not self.remote.is_asked_to_write and self._packs.has_index():
            return True
        with suppress(Forbidden):
            if not replace and store.size(name) is not None:
                return True
        data = content()
        if data is not None:
            store.write(name, data)
        return True

    def _attempt(self, operation: str, call: Callable[[], _Result]) -> _Result | None:
        """Call the store in a thread, since a stalled file system cannot be interrupted."""
        health = self._health[operation]
        if health.is_paused:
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
                self.warn_once(f"{operation} failed: {str(error).rstrip('.') or 'it is too slow'}")
            elif health.is_paused:
                self.warn_once(f"{operation} keeps failing, so it is tried only now and then")
            return None
        self._health[operation] = _Health()
        return result


@contextmanager
def using_remote(remote: Remote | None, events: Events) -> Iterator[RemoteCache | None]:
    """Yield the remote's cache, and wait for its uploads at the end."""
    if remote is None:
        yield None
        return
    cache = RemoteCache(remote, events.warning)
    seconds = SECONDS_FOR_UPLOADS  # also after a failure, so that the next try finds the steps
    try:
        yield cache
    except (KeyboardInterrupt, Stopped):
        seconds = SECONDS_FOR_UPLOADS_WHEN_STOPPED
        raise
    finally:
        cache.close(seconds)


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
