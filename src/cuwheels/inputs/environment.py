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
import importlib.metadata, importlib.util, json, sys
spec = importlib.util.find_spec("torch")
packages = {}
for found in importlib.metadata.distributions():
    packages.setdefault((found.metadata["Name"] or "").lower().replace("_", "-"), found.version)
print(json.dumps({
    "python": "%d.%d%s" % (*sys.version_info[:2], "t" * ("t" in getattr(sys, "abiflags", ""))),
    "torch": spec and spec.origin,
    "packages": packages,
}))
"""


@dataclass(frozen=True)
class Environment:
    executable: Path
    python: str
    packages: dict[str, str]
    torch_folder: Path | None


def active_python() -> Path | None:
    """The Python of the activated venv or conda environment."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(prefix, "bin/python") if prefix and Path(prefix, "bin/python").exists() else None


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
        torch = Path(facts["torch"]).parent if facts["torch"] else None
        return Environment(executable, facts["python"], facts["packages"], torch)
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        raise BadInput(f"{python} did not answer as a Python does.", fix) from None
