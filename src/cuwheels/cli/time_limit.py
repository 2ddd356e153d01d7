"""`--time-limit`: stopping early enough to save everything before a CI job is cut off."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from cuwheels.errors import BadInput, Stopped

LONGEST_MARGIN_SECONDS = 120


def parse_duration(text: str) -> float:
    number = r"(\d{1,6}(?:\.\d+)?)"
    match = re.fullmatch(
        f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?", text.replace(" ", "")
    )
    parts = zip(match.groups("0"), (3600, 60, 1), strict=True) if match else ()
    if not (seconds := sum(float(value) * unit for value, unit in parts)):
        raise BadInput(f"--time-limit {text} is not a time.", "Write it like 5h30m, 90m or 600s.")
    return seconds


@contextmanager
def stopping_within(limit: str | None) -> Iterator[None]:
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
