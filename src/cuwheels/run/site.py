"""A site: the folders and environment in which a build's commands run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuwheels.diagnose.findings import Finding
from cuwheels.diagnose.log import UNKNOWN, first_error
from cuwheels.errors import BuildFailed, DiskFull
from cuwheels.files import SOURCE_DATE_EPOCH
from cuwheels.limits import MIB
from cuwheels.run.process import run_job
from cuwheels.run.runner import Job, Mount, Runner

NEARLY_FULL = 128 * MIB


@dataclass(frozen=True)
class Ended:
    code: int
    error: str = ""
    """The first real one in the log."""
    known: Finding | None = None


@dataclass(frozen=True)
class Site:
    """Folders are known by role: "work", "python", "tools", "cuda" and so on."""

    runner: Runner
    log: Path
    mounts: dict[str, Mount] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    interpreter: Path | None = None
    """Only if it is not the `bin/python` of the "python" folder."""

    def host(self, role: str) -> Path:
        return self.mounts[role].host

    def seen(self, role: str) -> Path:
        return self.mounts[role].seen

    def with_folder(self, role: str, host: Path, writable: bool = False) -> "Site":
        mount = Mount(host, self.runner.seen_at(role, host), writable)
        return replace(self, mounts=self.mounts | {role: mount})

    def with_env(self, env: dict[str, str]) -> "Site":
        return replace(self, env=self.env | env)

    def folders(self, python: str) -> dict[str, str]:
        """The values of a recipe's folder placeholders."""
        prefix = self.mounts.get("prefix") or self.mounts["tools"]
        return {
            "sources": str(self.seen("work") / "sources"),
            "prefix": str(prefix.seen),
            "cuda_home": str(self.seen("cuda")),
            "site_packages": str(site_packages(self.seen("python"), python)),
        }

    @property
    def python(self) -> Path:
        return self.interpreter or self.seen("python") / "bin/python"

    def attempt(
        self,
        *argv: str | Path,
        tick: Callable[[], None] = lambda: None,
        gpu: bool = False,
        folder: str = "",
    ) -> Ended:
        """Run a command in the work folder."""
        start = self.log.stat().st_size if self.log.exists() else 0
        job = Job(argv, self.seen("work") / folder, self.env, list(self.mounts.values()), gpu)
        code = run_job(self.runner, job, self.log, tick)
        if not code:
            return Ended(0)
        if not (error := first_error(self.log, start)):
            return Ended(code, f"exit code {code}")
        return Ended(code, error.text, None if error.finding == UNKNOWN else error.finding)

    def run(
        self,
        what: str,
        *argv: str | Path,
        tick: Callable[[], None] = lambda: None,
        folder: str = "",
    ) -> None:
        """Run a command that has to succeed; `what` names it in the error."""
        ended = self.attempt(*argv, tick=tick, folder=folder)
        if ended.code:
            message, known = f"{what} failed: {ended.error}", ended.known
            # On a full disk the log may end before the reason, and cicc blames the memory.
            is_full = shutil.disk_usage(self.host("work")).free < NEARLY_FULL
            if is_full or (known and known.code == "disk-full"):
                raise DiskFull(message)
            advice = f"[{known.code}] {known.message} {known.fix}\n" if known else ""
            raise BuildFailed(message, f"{advice}The full log is {self.log}")


def site_packages(prefix: Path, python: str) -> Path:
    return prefix / f"lib/python{python}/site-packages"


def python_site(runner: Runner, work: Path, python: Path, log: Path) -> Site:
    """A Python environment and nothing else, as a user of the wheel has."""
    site = Site(runner, log).with_folder("work", work, writable=True).with_folder("python", python)
    for name in ("home", "tmp"):
        (work / name).mkdir(parents=True, exist_ok=True)
    return site.with_env(
        {
            "PATH": str(site.seen("python") / "bin"),
            "HOME": str(site.seen("work") / "home"),
            "TMPDIR": str(site.seen("work") / "tmp"),
            "USER": "cuwheels",
            "LC_ALL": "C.UTF-8",
            "TZ": "UTC",
            "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
        }
    )


def with_toolchain(site: Site, tools: Path, cuda: Path, prefix: Path | None = None) -> Site:
    folders = {"cuda": cuda, "tools": tools, "python": site.host("python"), "prefix": prefix}
    for role, folder in folders.items():
        site = site.with_folder(role, folder) if folder else site
    gcc, gxx = (str(site.seen("tools") / "bin" / name) for name in ("gcc", "g++"))
    return site.with_env(
        {
            "PATH": ":".join(str(site.seen(role) / "bin") for role in folders if folders[role]),
            "CUDA_HOME": str(site.seen("cuda")),
            # A build system's own ccache would stand before the stand-ins, blind to their flags.
            "CCACHE_DISABLE": "1",
            "CC": gcc,
            "CXX": gxx,
            # conda-forge's Python would add its own prefix as an RPATH.
            "LDSHARED": f"{gcc} -shared",
            "LDCXXSHARED": f"{gxx} -shared",
        }
    )
