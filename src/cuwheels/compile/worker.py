"""Running one step on a cluster's worker, which has the lock and nothing else of the build."""

import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cuwheels.cache import Cache
from cuwheels.compile.front.cubin import has_cut_its_cubin_short
from cuwheels.compile.front.step import TUNING_VARIABLES, Step, parse_step
from cuwheels.compile.front.wire import Files
from cuwheels.compile.step_cache import pack_entry, step_key, unpack_entry
from cuwheels.inputs.cuda_home import install_cuda, real_tool, tool_digests
from cuwheels.inputs.network import share_settings
from cuwheels.inputs.toolchain import install_bubblewrap
from cuwheels.run.host import HostRunner
from cuwheels.run.runner import Job, Mount, Runner
from cuwheels.run.sandbox import SandboxRunner
from cuwheels.spec.lock import Lock, LockedToolkit


@dataclass(frozen=True)
class Task:
    toolchain: Lock
    tool: str
    key: str
    identity: dict[str, Any]
    names: dict[str, str]
    """The file name of each role."""
    inputs: bytes
    """Packed like a cache entry."""


@dataclass(frozen=True)
class Answer:
    entry: bytes | None
    killed: bool
    seconds: float
    cpu_seconds: float
    peak_memory: int


def run_task(task: Task) -> Answer:
    share_settings()
    own = Cache.default()
    with own.in_use(), tempfile.TemporaryDirectory(dir=own.folder("tmp")) as scratch:
        cuda, folder = install_cuda(LockedToolkit.of(task.toolchain), own), Path(scratch)
        args, step = _lay_out(task, folder, tool_digests(cuda)[task.tool])
        env = {k: v for k, v in task.identity["environment"].items() if TUNING_VARIABLES.match(k)}
        env |= {"NVVMIR_LIBRARY_DIR": str(cuda / "nvvm/libdevice"), "LC_ALL": "C.UTF-8"}
        mounts = [Mount(cuda, cuda), Mount(folder, folder, writable=True)]
        job = Job([real_tool(cuda, task.tool), *args], folder, env, mounts)
        answer, code, printed = _run(_runner(install_bubblewrap(task.toolchain, own)), job)
        if code or has_cut_its_cubin_short(task.tool, args):
            return answer
        return replace(answer, entry=pack_entry(task.key, step.collect() | printed))


def _lay_out(task: Task, folder: Path, digest: str) -> tuple[list[str], Step]:
    """The task came from inside a build, so it is read again, and has to give its own key."""
    if not all(re.fullmatch(r"\w[^/]*", name) for name in task.names.values()):
        raise ValueError("a file of the step has no plain name")
    for role, content in (unpack_entry(task.key, task.inputs) or {}).items():
        (folder / task.names[role]).write_bytes(content)
    paths = {f"<{role}>": str(folder / name) for role, name in task.names.items()}
    args = [paths.get(word, word) for word in task.identity["arguments"]]
    step = parse_step(task.tool, args)
    same_settings = {"environment": task.identity["environment"]}
    if step is None or step_key(digest, step.identity() | same_settings) != task.key:
        raise ValueError("this worker's tool or its reading of the step differs from the build's")
    return args, step


def _run(runner: Runner, job: Job) -> tuple[Answer, int, Files]:
    started = time.monotonic()
    with (
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
        runner.command(job) as command,
    ):
        tool = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(tool.pid, 0)
        code = tool.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        printed = {"stdout": stdout.read(), "stderr": stderr.read()}
    killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    seconds, cpu_seconds = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    return Answer(None, killed, seconds, cpu_seconds, usage.ru_maxrss * 1024), code, printed


@cache
def _runner(bwrap: Path) -> Runner:
    sandbox = SandboxRunner(bwrap)
    return HostRunner() if sandbox.why_unusable() else sandbox
