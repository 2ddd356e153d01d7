"""Sending steps to Dask distributed. A step that the cluster cannot finish is handed back."""

import logging
import os
import re
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cuwheels.compiler.step_cache import pack_entry, step_key, unpack_entry
from cuwheels.compiler.wrapper.cuda_step import (
    TUNING_VARIABLES,
    CudaStep,
    has_cut_its_cubin_short,
    parse_cuda_step,
)
from cuwheels.compiler.wrapper.protocol import Files
from cuwheels.context import Context, Events
from cuwheels.envs.runners.runner import HostRunner, Job, Mount, Runner
from cuwheels.envs.runners.sandbox import SandboxRunner
from cuwheels.envs.toolchain import install_bubblewrap, install_cuda, real_tool, tool_digests
from cuwheels.errors import needs_extra
from cuwheels.fetch.settings import share_settings
from cuwheels.model.lock import Lock, LockedToolkit

RESOURCE = "memory"
TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.5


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
class TaskResult:
    entry: bytes | None
    killed: bool
    seconds: float
    cpu_seconds: float
    peak_memory: int


def run_task(task: Task) -> TaskResult:
    """Run one step on a worker, which has the lock and nothing else of the build."""
    share_settings()
    ctx = Context()
    with ctx.cache.in_use(), tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        cuda = install_cuda(LockedToolkit.of(task.toolchain), ctx)
        directory = Path(scratch)
        args, step = _lay_out(task, directory, tool_digests(cuda)[task.tool])
        env = {k: v for k, v in task.identity["environment"].items() if TUNING_VARIABLES.match(k)}
        env |= {"NVVMIR_LIBRARY_DIR": str(cuda / "nvvm/libdevice"), "LC_ALL": "C.UTF-8"}
        mounts = [Mount(cuda, cuda), Mount(directory, directory, writable=True)]
        job = Job([real_tool(cuda, task.tool), *args], directory, env, mounts)
        answer, code, printed = _run(_runner(install_bubblewrap(task.toolchain, ctx)), job)
        if code or has_cut_its_cubin_short(task.tool, args):
            return answer
        return replace(answer, entry=pack_entry(task.key, step.collect() | printed))


def _lay_out(task: Task, directory: Path, digest: str) -> tuple[list[str], CudaStep]:
    """Write the task's files, and check its key again, since it came from inside a build."""
    if not all(re.fullmatch(r"\w[^/]*", name) for name in task.names.values()):
        raise ValueError("a file of the step has no plain name")
    for role, content in (unpack_entry(task.key, task.inputs) or {}).items():
        (directory / task.names[role]).write_bytes(content)
    paths = {f"<{role}>": str(directory / name) for role, name in task.names.items()}
    args = [paths.get(word, word) for word in task.identity["arguments"]]
    step = parse_cuda_step(task.tool, args)
    same_settings = {"environment": task.identity["environment"]}
    if step is None or step_key(digest, step.identity() | same_settings) != task.key:
        raise ValueError("this worker's tool or its reading of the step differs from the build's")
    return args, step


def _run(runner: Runner, job: Job) -> tuple[TaskResult, int, Files]:
    started = time.monotonic()
    with (
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
        runner.command(job) as command,
    ):
        tool = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(tool.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        tool.returncode = code
        stdout.seek(0)
        stderr.seek(0)
        printed = {"stdout": stdout.read(), "stderr": stderr.read()}
    killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    seconds = time.monotonic() - started
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return TaskResult(None, killed, seconds, cpu_seconds, usage.ru_maxrss * 1024), code, printed


@cache
def _runner(bwrap: Path) -> Runner:
    sandbox = SandboxRunner(bwrap)
    return HostRunner() if sandbox.why_unusable() else sandbox


class Cluster:
    def __init__(self, client: Any, toolchain: Lock, events: Events) -> None:
        self.toolchain = toolchain
        self.threads = 0
        self._client = client
        self._events = events
        self._noted: set[str] = set()
        self._largest = 0
        self._heard = 0.0

    @property
    def largest(self) -> int:
        """The memory of the largest worker: 0 with no worker, or no word from the scheduler."""
        if time.monotonic() - self._heard < TIMEOUT_SECONDS:
            return self._largest
        return 0

    def task(
        self, tool: str, key: str, identity: dict[str, Any], names: dict[str, str], inputs: bytes
    ) -> Task:
        return Task(self.toolchain, tool, key, identity, names, inputs)

    def poll(self) -> None:
        with suppress(Exception):  # a silent scheduler shows in `largest`
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            usable = [worker for worker in workers if worker["resources"].get(RESOURCE)]
            self.threads = sum(worker["nthreads"] for worker in usable)
            self._largest = int(max((w["resources"][RESOURCE] for w in usable), default=0))
            self._heard = time.monotonic()

    def run(self, task: Task, memory: int) -> TaskResult | None:
        """Run a step there. If it is killed, retry with twice the memory, up to a worker's."""
        while largest := self.largest:
            memory = min(memory, largest)
            try:
                answer = self._wait_for(task, memory)
            except Exception as error:  # whatever went wrong there, the step can run here
                self.warn_once(f"a step failed there and runs here: {error!r:.200}")
                return None
            if answer and not (answer.killed and memory < largest):
                return answer
            if answer:
                memory *= 2
        self.warn_once("it has no worker now, so steps run here")
        return None

    def warn_once(self, problem: str) -> None:
        kind = problem.partition(":")[0]
        if kind not in self._noted:
            self._noted.add(kind)
            self._events.warning(f"the cluster: {problem}.")

    def _wait_for(self, task: Task, memory: int) -> TaskResult | None:
        """Return the result, or None once no worker is large enough. Dask moves lost steps."""
        name = f"{task.tool}-{secrets.token_hex(8)}"
        future = self._client.submit(run_task, task, key=name, resources={RESOURCE: memory})
        try:
            while not future.done():
                if self.largest < memory:
                    return None
                time.sleep(0.05)
            # A result that was lost with its worker is made again, so this may take a while.
            while self.largest >= memory:
                with suppress(TimeoutError):
                    answer: TaskResult = future.result(timeout=TIMEOUT_SECONDS)
                    return answer
            return None
        finally:
            future.release()


@contextmanager
def connect_cluster(address: str, toolchain: Lock, events: Events) -> Iterator[Cluster | None]:
    with needs_extra("cluster", "--cluster"):
        from distributed import Client
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        events.warning(f"the cluster cannot be reached, so steps run here: {error}")
        client = None
    if client is None:
        yield None
        return
    cluster = Cluster(client, toolchain, events)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            cluster.poll()

    cluster.poll()
    events.note(
        f'Cluster: {cluster.threads} threads on workers that have --resources "{RESOURCE}=BYTES".'
    )
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cluster
    finally:
        done.set()
        with suppress(Exception):
            client.close(timeout=TIMEOUT_SECONDS)
