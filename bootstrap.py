"""Creating `.venv` with cuwheels and nox in it. It needs only the standard library."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PINS = ROOT / "constraints.txt"
PYTHON = VENV / "bin/python"


def ensure_environment(extra: str = "nox") -> Path:
    """Install cuwheels with `extra` unless that has been done, and return the venv's Python."""
    if sys.version_info < (3, 11):  # noqa: UP036  (this may be any Python)
        sys.exit(f"cuwheels needs Python 3.11 or later, and {sys.executable} is older.")
    project = ROOT / "pyproject.toml"
    inputs = project.read_bytes() + PINS.read_bytes() + os.fsencode(ROOT)
    wanted = hashlib.sha256(inputs).hexdigest()
    stamp = VENV / f".installed-{extra}"
    with project.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
            return PYTHON
        print(f"Installing cuwheels[{extra}] into {VENV}", file=sys.stderr)
        if not (PYTHON.exists() and (VENV / "bin/pip").exists()):
            _run(
                [sys.executable, "-m", "venv", "--clear", VENV], "On Debian, install python3-venv."
            )
        install = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", PINS]
        _run([*install, "--editable", f"{ROOT}[{extra}]"], "Check the network and pip's settings.")
        stamp.write_text(wanted)
    return PYTHON


def _run(command: list, fix: str) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\nCould not set up {VENV}. {fix}")
