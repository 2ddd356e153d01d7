"""The interface of a runner, running one job to its end, and the host runner."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from cuwheels import machine
from cuwheels.envs.runners.guard import guarded
from cuwheels.errors import Stopped

RunnerName = Literal["auto", "container", "sandbox", "image", "host"]
FIXED_ROOT = Path("/cuwheels")
SECONDS_TO_END = 3
SECONDS_BETWEEN_TICKS = 0.5
SECONDS_BETWEEN_POLLS = 0.02


@dataclass(frozen=True)
class Mount:
    """A directory on this machine, and the path at which a job sees it."""

    host: Path
    inside: Path
    writable: bool = False


@dataclass(frozen=True)
class Job:
    argv: Sequence[str | Path]
    cwd: Path
    env: dict[str, str]
    mounts: Sequence[Mount]
    gpu: bool = False
    """Whether the job may use the machine's GPUs."""
    has_terminal: bool = False


class Runner(Protocol):
    name: str
    has_fixed_paths: bool
    """True if jobs see the same paths on every machine, which makes a wheel reproducible."""
    cpu_seconds: float
    """The CPU time of its jobs' processes that are not our children, as in a container."""

    def hides_network(self) -> bool: ...

    def container_path(self, role: str, host: Path) -> Path:
        """Where jobs see the directory that plays `role`, such as "cuda" or "work"."""

    def command(self, job: Job) -> AbstractContextManager[list[str]]:
        """The command line that runs `job` with exactly its environment.

        If the block is left by an exception, whatever the command started is ended.
        """


class RunnerUnavailable(Exception):
    """This runner cannot start here, for the reason given."""


class _ThreadState(threading.local):
    stop: threading.Event | None = None
    cpu_seconds: float = 0


_thread = _ThreadState()


def stop_jobs_on(stop: threading.Event) -> None:
    """Make this thread's jobs raise `Stopped` once `stop` is set. Signals do not reach a thread."""
    _thread.stop = stop


def thread_cpu_seconds() -> float:
    """The CPU time of this thread and of its finished jobs, which no other build adds to."""
    return time.thread_time() + _thread.cpu_seconds


def run_job(runner: Runner, job: Job, log: Path, tick: Callable[[], None] = lambda: None) -> int:
    """Return the job's exit code, calling `tick` twice a second while it runs."""
    _raise_if_stopped()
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
        while not _ends_within(process, SECONDS_BETWEEN_TICKS):
            _raise_if_stopped()
            tick()
        return process.returncode
    finally:
        # The guard needs a moment to end what has left the process group.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_END)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait as `Popen.wait` does, but keep the CPU time, which that discards."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if pid:
            process.returncode = os.waitstatus_to_exitcode(status)
            _thread.cpu_seconds += usage.ru_utime + usage.ru_stime
            return True
        time.sleep(SECONDS_BETWEEN_POLLS)
    return False


def _raise_if_stopped() -> None:
    if _thread.stop and _thread.stop.is_set():
        raise Stopped("Stopped. Finished steps are saved.", "Run it again to resume.")


@dataclass
class HostRunner:
    """For machines that allow no isolation. It only clears the environment."""

    name: str = "host"
    has_fixed_paths: bool = False
    cpu_seconds: float = 0

    def hides_network(self) -> bool:
        return not machine.has_network()

    def container_path(self, role: str, host: Path) -> Path:
        return host

    def command(self, job: Job) -> AbstractContextManager[list[str]]:
        variables = [f"{name}={value}" for name, value in job.env.items()]
        clean = ["/usr/bin/env", "-i", f"--chdir={job.cwd}", *variables]
        return nullcontext(guarded([*clean, *map(str, job.argv)]))
