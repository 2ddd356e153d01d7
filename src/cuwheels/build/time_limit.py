"""Stopping a run in time to save its work."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from cuwheels.errors import Stopped
from cuwheels.util import parse_duration

LONGEST_MARGIN_SECONDS = 120


@contextmanager
def stopping_within(limit: str | None) -> Iterator[None]:
    """Stop early enough to save everything before a CI job is cut off."""
    if limit is None:
        yield
        return

    def stop(number: int, frame: FrameType | None) -> None:
        raise Stopped(
            f"Stopped for the time limit of {limit}. Finished steps are saved.",
            "Run it again, with the same cache, to resume.",
        )

    seconds = parse_duration(limit)
    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds - min(seconds / 10, LONGEST_MARGIN_SECONDS))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
