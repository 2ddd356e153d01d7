"""Reading a user's Python environment without importing its torch."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cuwheels.errors import BadInput

# It prints one line of JSON, last, in case the environment prints something when it starts.
_PROBE = """
import importlib.metadata, importlib.util, json, platform, re, sys, sysconfig
spec = importlib.util.find_spec("torch")
packages = {}
for found in importlib.metadata.distributions():
    name = (found.metadata or {}).get("Name")
    if name:
        packages.setdefault(re.sub("[-_.]+", "-", name).lower(), found.version)
print(json.dumps({
    "python": "%d.%d%s" % (*sys.version_info[:2], "t" * ("t" in getattr(sys, "abiflags", ""))),
    "torch": spec and spec.origin,
    "packages": packages,
    "path": [folder for folder in sys.path if folder],
    "site_packages": sysconfig.get_path("platlib"),
    "machine": platform.machine(),
    "glibc": platform.libc_ver()[1] or None,
}))
"""


@dataclass(frozen=True)
class Environment:
    executable: Path
    python: str
    packages: dict[str, str]
    torch_folder: Path | None
    path: list[str]
    site_packages: Path
    machine: str
    glibc: str | None

    @property
    def inherits_torch(self) -> bool:
        """As a venv over a container's own Python does."""
        own = self.site_packages.resolve()
        return self.torch_folder is not None and self.torch_folder.parent.resolve() != own

    @property
    def uses_pip(self) -> bool:
        """Otherwise uv: it made this environment, or there is no pip."""
        settings = self.executable.parents[1] / "pyvenv.cfg"
        is_uvs = settings.exists() and "\nuv = " in settings.read_text(errors="replace")
        return "pip" in self.packages and not is_uvs


def active_python() -> Path | None:
    """The Python of the activated venv or conda environment."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(prefix, "bin/python") if prefix and Path(prefix, "bin/python").exists() else None


def usual_python() -> str:
    """The one that the user's shell would run, wherever cuwheels itself is installed."""
    return str(active_python() or shutil.which("python") or "python3")


def read_environment(python: str | Path) -> Environment:
    """`python` is an interpreter, a command on PATH, or the environment's folder."""
    path = Path(python).expanduser()
    found = shutil.which(path / "bin/python" if path.is_dir() else path)
    fix = "Give the path of the environment's Python, as in --env .venv/bin/python."
    if found is None:
        raise BadInput(f"{python} is not a Python.", fix)
    executable = Path(found).absolute()  # not resolved: a venv's Python is a link
    try:
        probe = subprocess.run(
            [executable, "-c", _PROBE], capture_output=True, cwd="/", timeout=120
        )
        facts = json.loads(probe.stdout.splitlines()[-1])
        torch, folder = facts.pop("torch"), Path(facts.pop("site_packages"))
        torch_folder = Path(torch).parent if torch else None
        return Environment(executable, torch_folder=torch_folder, site_packages=folder, **facts)
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        raise BadInput(f"{python} did not answer as a Python does.", fix) from None
