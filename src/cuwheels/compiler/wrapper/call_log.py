"""Writing down the compiler calls of a build, so that a quick build can repeat some of them."""

import json
import os
from pathlib import Path

from . import flags
from .response_files import expand_gcc, expand_nvcc

LOG_VARIABLE = "CUWHEELS_CALL_LOG"


def log_call(name: str, command: list[str]) -> None:
    """Add a call to the log, if it writes a file."""
    args = (expand_nvcc if name == "nvcc" else expand_gcc)(command[1:])
    if not (out := flags.value_of(args, "-o", "--output-file")):
        return
    inputs = [word for word in args if word.endswith((".o", ".a")) and word != out]
    call = {
        "command": command,
        "cwd": str(Path.cwd()),
        "env": {key: value for key, value in os.environ.items() if not key.startswith("CUWHEELS_")},
        "sources": [os.path.realpath(path) for path in flags.sources_of(args)],
        "inputs": [os.path.realpath(path) for path in inputs],
        "output": os.path.realpath(out),
    }
    with Path(os.environ[LOG_VARIABLE]).open("ab", buffering=0) as log:
        log.write(json.dumps(call).encode() + b"\n")
