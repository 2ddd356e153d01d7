"""A site: the folders and environment in which a build's commands run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuwheels.diagnose.log import first_error
from cuwheels.errors import BuildFailed
from cuwheels.files import SOURCE_DATE_EPOCH
from cuwheels.run.process import run_job
from cuwheels.run.runner import Job, Mount, Runner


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

    @property
    def python(self) -> Path:
        return self.interpreter or self.seen("python") / "bin/python"

    def attempt(
        self, *argv: str | Path, tick: Callable[[], None] = lambda: None, gpu: bool = False
    ) -> tuple[int, str]:
        """Run a command in the work folder; return its exit code and its first real error."""
        start = self.log.stat().st_size if self.log.exists() else 0
        job = Job(argv, self.seen("work"), self.env, list(self.mounts.values()), gpu)
        code = run_job(self.runner, job, self.log, tick)
        return code, (first_error(self.log, start) or f"exit code {code}") if code else ""

    def run(self, what: str, *argv: str | Path, tick: Callable[[], None] = lambda: None) -> None:
        """Run a command that has to succeed; `what` names it in the error."""
        code, error = self.attempt(*argv, tick=tick)
        if code:
            raise BuildFailed(f"{what} failed: {error}", f"The full log is {self.log}")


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


def with_toolchain(site: Site, tools: Path, cuda: Path) -> Site:
    site = site.with_folder("tools", tools).with_folder("cuda", cuda)
    gcc, gxx = (str(site.seen("tools") / "bin" / name) for name in ("gcc", "g++"))
    return site.with_env(
        {
            "PATH": ":".join(str(site.seen(role) / "bin") for role in ("cuda", "tools", "python")),
            "CUDA_HOME": str(site.seen("cuda")),
            "CC": gcc,
            "CXX": gxx,
            # conda-forge's Python would add its own prefix as an RPATH.
            "LDSHARED": f"{gcc} -shared",
            "LDCXXSHARED": f"{gxx} -shared",
        }
    )
