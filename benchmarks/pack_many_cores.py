"""Make the directory in which `python -m benchmarks.many_cores` runs with no network."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.many_cores import SOURCE
from benchmarks.sampling import as_upstream, plan_of, unpack_sample
from cuwheels.context import Context

ROOT = Path(__file__).parents[1]
# What `cuwheels run` imports when it has no remote cache.
LIBRARIES = "cyclopts filelock packaging platformdirs psutil pydantic rich zstandard"
NEEDED_SOURCE = "setup.py README.md flash_attn csrc/flash_attn csrc/cutlass/include"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path, help="A new directory.")
    parser.add_argument("--python-version", default="3.12", help="That of the other machine.")
    arguments = parser.parse_args()
    kit = arguments.kit
    bytecode = shutil.ignore_patterns("__pycache__")
    for package in (ROOT / "src/cuwheels", ROOT / "benchmarks"):
        shutil.copytree(package, kit / package.name, ignore=bytecode)
    options = [f"--target={kit}", f"--python-version={arguments.python_version}", "--quiet"]
    options += [f"--constraints={ROOT / 'constraints.txt'}"]
    install = [sys.executable, "-m", "uv", "pip", "install", *options, *LIBRARIES.split()]
    subprocess.run(install, check=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(kit / SOURCE, "w:xz") as archive:
        tree = Path(scratch, "source")
        unpack_sample(as_upstream(plan_of("flash-attn")), None, tree, Context())
        for name in NEEDED_SOURCE.split():
            archive.add(tree / name, name)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    print(f"The kit takes {size / 1e6:.0f} MB. In it, run:")
    print('PYTHONPATH="$PWD" python3 -m benchmarks.many_cores run  # then greedy, and stock')
