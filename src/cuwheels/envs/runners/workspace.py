"""A workspace: the runner, directories and environment in which a build's commands run."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock, Timeout

from cuwheels.context import Context
from cuwheels.envs.runners.runner import Job, Mount, Runner, run_job
from cuwheels.errors import BuildFailed
from cuwheels.util import SOURCE_DATE_EPOCH, remove_tree


@dataclass(frozen=True)
class ExitStatus:
    code: int
    log: Path
    offset: int
    """Where in the log this command's output starts."""


class CommandFailed(BuildFailed):
    def __init__(self, description: str, status: ExitStatus, free_disk: int) -> None:
        super().__init__(
            f"{description} failed: exit code {status.code}", f"The full log is {status.log}"
        )
        self.description = description
        self.status = status
        self.free_disk = free_disk


@dataclass(frozen=True)
class Workspace:
    """Runs commands. Its directories are known by role: "work", "python", "tools", "cuda"."""

    runner: Runner
    log: Path
    mounts: dict[str, Mount] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    interpreter: Path | None = None
    """Only if it is not the `bin/python` of the "python" directory."""
    launcher: tuple[str | Path, ...] = ()
    """A command that each command is passed to."""

    def host_path(self, role: str) -> Path:
        return self.mounts[role].host

    def container_path(self, role: str) -> Path:
        return self.mounts[role].inside

    @property
    def target(self) -> Mount:
        """The Python environment whose headers and libraries the wheel is built against."""
        return self.mounts.get("target") or self.mounts["python"]

    def with_dir(self, role: str, host: Path, writable: bool = False) -> "Workspace":
        mount = Mount(host, self.runner.container_path(role, host), writable)
        return replace(self, mounts=self.mounts | {role: mount})

    def with_env(self, env: dict[str, str]) -> "Workspace":
        return replace(self, env=self.env | env)

    def path_placeholders(self, python: str) -> dict[str, str]:
        """The values of a recipe's directory placeholders."""
        prefix = self.mounts.get("prefix") or self.mounts["tools"]
        return {
            "sources": str(self.container_path("work") / "sources"),
            "prefix": str(prefix.inside),
            "cuda_home": str(self.container_path("cuda")),
            "site_packages": str(site_packages(self.target.inside, python)),
        }

    @property
    def python(self) -> Path:
        return self.interpreter or self.container_path("python") / "bin/python"

    def attempt(
        self,
        *argv: str | Path,
        tick: Callable[[], None] = lambda: None,
        gpu: bool = False,
        cwd: str = "",
    ) -> ExitStatus:
        """Run a command in the work directory, or in `cwd` below it."""
        start = self.log.stat().st_size if self.log.exists() else 0
        directory = self.container_path("work") / cwd
        mounts = list(self.mounts.values())
        job = Job((*self.launcher, *argv), directory, self.env, mounts, gpu)
        return ExitStatus(run_job(self.runner, job, self.log, tick), self.log, start)

    def run(
        self,
        description: str,
        *argv: str | Path,
        tick: Callable[[], None] = lambda: None,
        cwd: str = "",
    ) -> None:
        """Run a command that has to succeed; `description` names it in the error."""
        status = self.attempt(*argv, tick=tick, cwd=cwd)
        if status.code:
            raise CommandFailed(description, status, shutil.disk_usage(self.host_path("work")).free)

    def open_shell(self, cwd: str) -> None:
        """Open a shell, on a terminal of its own: the build's files must not reach the user's."""
        import pty  # not on every system that prints our help

        columns, lines = shutil.get_terminal_size()
        env = self.env | {"PS1": r"(cuwheels) \w\$ ", "TERM": os.environ.get("TERM", "dumb")}
        env |= {"COLUMNS": str(columns), "LINES": str(lines), "PATH": f"{env['PATH']}:{os.defpath}"}
        bash = [self.container_path("tools") / "bin/bash", "--norc", "-i"]
        directory = self.container_path("work") / cwd
        job = Job(list(map(str, bash)), directory, env, [*self.mounts.values()], has_terminal=True)
        with self.runner.command(job) as command:
            pty.spawn(command)


def site_packages(prefix: Path, python: str) -> Path:
    return prefix / f"lib/python{python}/site-packages"


def python_workspace(runner: Runner, work: Path, python: Path, log: Path) -> Workspace:
    """A Python environment and nothing else, as a user of the wheel has."""
    workspace = Workspace(runner, log)
    workspace = workspace.with_dir("work", work, writable=True)
    workspace = workspace.with_dir("python", python)
    for name in ("home", "tmp"):
        (work / name).mkdir(parents=True, exist_ok=True)
    return workspace.with_env(
        {
            "PATH": str(workspace.container_path("python") / "bin"),
            "HOME": str(workspace.container_path("work") / "home"),
            "TMPDIR": str(workspace.container_path("work") / "tmp"),
            "USER": "cuwheels",
            "LC_ALL": "C.UTF-8",
            "TZ": "UTC",
            "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
        }
    )


def with_toolchain(
    workspace: Workspace, tools: Path, cuda: Path, prefix: Path | None = None
) -> Workspace:
    roles = {"cuda": cuda, "tools": tools, "python": workspace.host_path("python")}
    if prefix:
        roles["prefix"] = prefix
    for role, directory in roles.items():
        workspace = workspace.with_dir(role, directory)
    gcc = str(workspace.container_path("tools") / "bin/gcc")
    gxx = str(workspace.container_path("tools") / "bin/g++")
    return workspace.with_env(
        {
            "PATH": ":".join(str(workspace.container_path(role) / "bin") for role in roles),
            "CUDA_HOME": str(workspace.container_path("cuda")),
            # As in NVIDIA's images, `-lcuda` finds the driver's stub.
            "LIBRARY_PATH": str(workspace.container_path("cuda") / "lib/stubs"),
            # A build system's own ccache would run before the wrappers, blind to their flags.
            "CCACHE_DISABLE": "1",
            "CC": gcc,
            "CXX": gxx,
            # conda-forge's Python would add its own prefix as an RPATH.
            "LDSHARED": f"{gcc} -shared",
            "LDCXXSHARED": f"{gxx} -shared",
        }
    )


@contextmanager
def work_dir(name: str, has_fixed_paths: bool, ctx: Context) -> Iterator[Path]:
    """Yield an empty directory. Nothing in it is needed to resume, so it is removed afterwards."""
    for slot in itertools.count(1):
        directory = ctx.cache.directory("work") / f"{name}-{slot if has_fixed_paths else 'host'}"
        lock = FileLock(f"{directory}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if has_fixed_paths:
                continue
            # On the host this path is in every compile's input, so another would miss the cache.
            ctx.events.note(f"Waiting for another host build of {name}.")
            lock.acquire()
        break
    try:
        remove_tree(directory)
        directory.mkdir()
        yield directory
    finally:
        with suppress(OSError):  # the next build tries again, and says what is in its way
            remove_tree(directory)
        lock.release()
