"""A build's scratch folder, which one build holds at a time."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.files import remove_tree


@contextmanager
def work_folder(name: str, isolated: bool, cache: Cache, events: Events) -> Iterator[Path]:
    """Yield an empty folder. Nothing in it is needed to resume, so it is removed afterwards."""
    for slot in itertools.count(1):
        folder = cache.folder("work") / f"{name}-{slot if isolated else 'host'}"
        lock = FileLock(f"{folder}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if isolated:
                continue
            # On the host this path is in every compile's input, so another would miss the cache.
            events.note(f"Waiting for another host build of {name}.")
            lock.acquire()
        break
    try:
        remove_tree(folder)
        folder.mkdir()
        yield folder
    finally:
        with suppress(OSError):  # the next build tries again, and says what is in its way
            remove_tree(folder)
        lock.release()
