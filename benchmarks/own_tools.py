"""Building a checkout in place, with this machine's own nvcc and gcc and some Python's torch."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

UNDER_RUN = [sys.executable, "-m", "cuwheels", "run", "--"]


def own_environment(python):
    """A toolkit from pip may lack the libraries' headers, and torch's packages have them."""
    python = Path(shutil.which(python)).absolute()
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"]
    packages = Path(subprocess.check_output(ask, text=True).strip())
    return os.environ | {
        "CUDA_HOME": os.environ.get("CUDA_HOME", "/usr/local/cuda"),
        "CPATH": str(packages / "nvidia/cu13/include"),
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(python.parents[1]),
        "BENCH_PYTHON": str(python),
    }


def timed_build(tree, env, prefix=()):
    """Return the wall seconds, or None if a compiler was killed. The log is beside the tree."""
    command = [*prefix, env["BENCH_PYTHON"], "setup.py", "build_ext", "--inplace"]
    log = tree.with_suffix(".log")
    started = time.monotonic()
    with log.open("wb") as file:
        code = subprocess.call(command, cwd=tree, env=env, stdout=file, stderr=file)
    seconds = time.monotonic() - started
    text = log.read_text(errors="replace")
    if code and not (code < 0 or "Killed" in text or "signal 9" in text):
        sys.exit(f"The build failed:\n{text[-3000:]}")
    return None if code else seconds


def clean(tree):
    """Remove what `git clean` would."""
    shutil.rmtree(tree / "build", ignore_errors=True)
    for library in tree.glob("*.so"):
        library.unlink()
