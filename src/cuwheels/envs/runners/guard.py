"""Running a command so that none of its processes outlives it, or cuwheels.

    python -m cuwheels.envs.runners.guard PID COMMAND...

A process group is not enough, since ninja gives each compiler its own. Nor is bubblewrap's
--die-with-parent, which misses a parent that dies while it starts.
"""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def guarded(command: list[str]) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), *command]


@contextmanager
def if_killed(*command: str | os.PathLike[str]) -> Iterator[None]:
    """Run `command` if this process dies inside the block with no chance to clean up."""
    watch = ["/bin/sh", "-c", 'read -r ended || exec "$@"', "-", *command]
    quiet = subprocess.DEVNULL
    watcher = subprocess.Popen(
        watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")


def main(parent: int, command: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prctl = ctypes.CDLL(None).prctl
    try:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        code = subprocess.call(command) if os.getppid() == parent else 1
        return code if code >= 0 else 128 - code
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()


def _kill_descendants() -> None:
    """Kill children until none is left. Orphans become our children, so that is all."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return
    import psutil  # only now, since every command of a build pays for this module's start

    while children := psutil.Process().children():
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
                child.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
