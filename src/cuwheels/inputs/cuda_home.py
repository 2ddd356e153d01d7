"""Assembling a conventional CUDA_HOME, apart from torch's own CUDA files."""

import re
import subprocess
import sys
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.files import write_atomically
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.stand_in import write_stand_in
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.facts import Toolkit
from cuwheels.spec.lock import Lock

# Where each tool stands in CUDA_HOME, and where it is moved to make room for its stand-in.
# nvcc finds the others beside itself, so it stays in bin; ptxas writes its own name into cubins.
CUDA_TOOLS = {
    "bin/nvcc": "bin/nvcc.real",
    "bin/cudafe++": "bin/real/cudafe++",
    "bin/fatbinary": "bin/real/fatbinary",
    "bin/ptxas": "bin/real/ptxas",
    "nvvm/bin/cicc": "nvvm/bin/real/cicc",
}


def install_cuda(lock: Lock, cache: Cache) -> Path:
    def install(home: Path) -> None:
        parts = (
            _from_pypi(lock, home, cache) if "cuda" in lock.pypi else _from_conda(lock, home, cache)
        )
        for part in parts:
            part.rename(home / part.name)
        (home / "lib64").symlink_to("lib")
        for library in home.glob("lib/*.so.*"):
            link = library.with_name(library.name.partition(".so.")[0] + ".so")
            if not link.exists():
                link.symlink_to(library.name)
        for public, real in CUDA_TOOLS.items():
            (home / real).parent.mkdir(exist_ok=True)
            (home / public).rename(home / real)
            write_stand_in(home / public, str(Path(real).relative_to(Path(public).parent)))

    return cache.installed("cuda", _contents(lock), install)


def ask_toolkit(lock: Lock, cache: Cache) -> Toolkit | None:
    """What the real toolkit says that it supports, if it is installed already."""
    home = cache.if_installed("cuda", _contents(lock))
    if home is None:
        return None
    listed = subprocess.run([home / "bin/nvcc.real", "--list-gpu-code"], capture_output=True)
    gcc = re.search(r"__GNUC__ > (\d+)", (home / "include/crt/host_config.h").read_text())
    if listed.returncode or not gcc:
        return None
    return Toolkit(parse_archs(listed.stdout.decode()), int(gcc[1]))


def _contents(lock: Lock) -> object:
    return [package.sha256 for package in lock.pypi.get("cuda") or lock.conda["cuda"]]


def _from_pypi(lock: Lock, home: Path, cache: Cache) -> list[Path]:
    pypi.install(lock.pypi["cuda"], Path(sys.executable), cache, target=home / ".wheels")
    return list((home / ".wheels/nvidia/cu13").iterdir())


def _from_conda(lock: Lock, home: Path, cache: Cache) -> list[Path]:
    """NVIDIA's CUDA 12 wheels have no nvcc."""
    prefix = home / ".conda"
    conda.install(lock.conda["cuda"], prefix, prefix, cache)
    # Once moved, the profile's ../../bin would be the host's /bin, and find the host's gcc.
    profile = prefix / "bin/nvcc.profile"
    write_atomically(profile, re.sub(rb"\$\(TOP\)/\.\./[^:\n]*:", b"", profile.read_bytes()))
    target = prefix / "targets/x86_64-linux"
    return [prefix / "bin", prefix / "nvvm", target / "include", target / "lib"]
