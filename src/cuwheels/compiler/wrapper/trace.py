"""The trace of one compiler call: what each of its processes read, missed or ran.

It is a file that they all append to. Each entry is a letter for its kind, a path and a zero byte.
Where no call is being traced, nothing is noted.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

TRACE_VARIABLE = "CUWHEELS_TRACE"
TRACER_VARIABLE = "CUWHEELS_TRACER"
FOUND = "+"
MISSING = "-"
TOOL_FILE = "="
STEP = "s"
"""The name of a step whose result depends only on its keyed inputs."""
OTHER_PROGRAM = "x"
UNTRACEABLE = "!"


def note(kind: str, paths: Iterable[str]) -> None:
    if TRACE_VARIABLE in os.environ:
        with Path(os.environ[TRACE_VARIABLE]).open("ab", buffering=0) as file:
            file.write(b"".join(os.fsencode(f"{kind}{path}\0") for path in paths))


def with_tracer(env: dict[str, str] | None) -> dict[str, str] | None:
    """The environment in which a preprocessor adds to the trace."""
    if TRACE_VARIABLE not in os.environ:
        return env
    tracing = {
        "LD_PRELOAD": os.environ[TRACER_VARIABLE],
        TRACE_VARIABLE: os.environ[TRACE_VARIABLE],
    }
    return (os.environ.copy() if env is None else env) | tracing


def read_trace(path: Path) -> dict[str, set[str]]:
    entries = defaultdict(set)
    for entry in set(os.fsdecode(path.read_bytes()).split("\0")) - {""}:
        entries[entry[0]].add(entry[1:])
    return entries
