"""Running a tool while reporting its memory to the scheduler, which may call it off."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .protocol import Connection

FIRST_PAUSE = 0.2
LONGEST_PAUSE = 0.5


@dataclass(frozen=True)
class ToolResult:
    code: int
    stdout: bytes
    stderr: bytes
    peak_memory: int = 0
    cpu_seconds: float = 0

    @property
    def killed(self) -> bool:
        """Whether it was killed for memory. A crash is another signal, which no retry helps."""
        return self.code == -signal.SIGKILL or (
            self.code != 0 and b"Killed signal terminated program" in self.stderr
        )


def run_watched(
    command: list[str],
    server: Connection,
    env: dict[str, str] | None = None,
    is_trial: bool = False,
) -> ToolResult:
    """A trial is a run that the build did not ask for, so it must not use up the build's input."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        # The write end stays open in the tool, so the read end wakes us when the tool is gone.
        ended, held = os.pipe()
        os.set_inheritable(held, True)
        tool = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL if is_trial else None,
            stdout=stdout,
            stderr=stderr,
            env=env,
            close_fds=is_trial,
            pass_fds=[held] if is_trial else [],
        )
        os.close(held)
        # Offer the tool to the kernel's OOM killer: of all that runs, only it can be retried.
        with contextlib.suppress(OSError):
            Path(f"/proc/{tool.pid}/oom_score_adj").write_text("1000")
        finished = False
        try:
            finished = _report_until(ended, tool.pid, server)
        finally:
            if not finished:
                for pid in _process_tree(tool.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            os.close(ended)
            _, status, usage = os.wait4(tool.pid, 0)
            tool.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return ToolResult(
            tool.returncode, stdout.read(), stderr.read(), usage.ru_maxrss * 1024, cpu_seconds
        )


def _report_until(ended: int, pid: int, server: Connection) -> bool:
    """Return True when the tool ends, or False if the scheduler wants its memory back."""
    pause = FIRST_PAUSE
    while not select.select([ended], [], [], pause)[0]:
        server.send("memory", used=sum(map(_resident_memory, _process_tree(pid))))
        if server.receive()["kind"] == "yield":
            return False
        pause = LONGEST_PAUSE
    return True


def _process_tree(pid: int) -> list[int]:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        children = []
    return [pid, *(descendant for child in children for descendant in _process_tree(int(child)))]


def _resident_memory(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
