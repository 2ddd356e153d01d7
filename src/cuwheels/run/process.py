"""Running one job to its end, with its output in the log."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from cuwheels.run.runner import Job, Runner

SECONDS_TO_END = 3


def run_job(runner: Runner, job: Job, log: Path, tick: Callable[[], None] = lambda: None) -> int:
    """Return the job's exit code, calling `tick` twice a second while it runs."""
    with log.open("ab", buffering=0) as output, runner.command(job) as command:
        output.write(f"$ {shlex.join(map(str, job.argv))}\n".encode())
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            umask=0o022,
        )
        return _wait(process, tick)


def _wait(process: subprocess.Popen[bytes], tick: Callable[[], None]) -> int:
    try:
        while True:
            try:
                return process.wait(timeout=0.5)
            except subprocess.TimeoutExpired:
                tick()
    finally:
        # The guard needs a moment to end what has left the process group.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_END)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
