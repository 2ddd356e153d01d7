"""Nothing that a job starts outlives it, or cuwheels."""

import os
import subprocess
import sys

import psutil
from support.commands import wait_until

from cuwheels.envs.runners.guard import guarded
from cuwheels.envs.runners.runner import HostRunner, Job, run_job

ESCAPES = "setsid sh -c 'echo $$ > pid; exec sleep 600' & while [ ! -s pid ]; do sleep 0.05; done"


def escaped_process(directory):
    wait_until(lambda: (directory / "pid").exists() and (directory / "pid").read_text())
    return int((directory / "pid").read_text())


def test_nothing_outlives_a_host_job(tmp_path):
    job = Job(["/bin/sh", "-c", f"{ESCAPES}; exit 3"], tmp_path, {"PATH": os.defpath}, [])
    assert run_job(HostRunner(), job, tmp_path / "log") == 3
    assert not psutil.pid_exists(escaped_process(tmp_path))


def test_nothing_of_a_host_job_or_its_scratch_outlives_kill_9(tmp_path):
    (tmp_path / "scratch").touch()
    code = f"""
from pathlib import Path
from cuwheels.envs.runners.guard import if_killed
from cuwheels.envs.runners.runner import HostRunner, Job, run_job
script = {ESCAPES + "; sleep 600"!r}
job = Job(["/bin/sh", "-c", script], Path.cwd(), {{"PATH": {os.defpath!r}}}, [])
with if_killed("rm", "scratch"):
    run_job(HostRunner(), job, Path("log"))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        pid = escaped_process(tmp_path)
        process.kill()
    wait_until(lambda: not psutil.pid_exists(pid), 20)
    wait_until(lambda: not (tmp_path / "scratch").exists(), 20)


def test_a_job_never_starts_once_cuwheels_is_gone(tmp_path):
    """A process that is not its parent stands for a cuwheels that was killed meanwhile."""
    command = guarded(["touch", "started"])
    command[command.index(str(os.getpid()))] = str(os.getppid())
    assert subprocess.run(command, cwd=tmp_path).returncode == 1
    assert not (tmp_path / "started").exists()
