"""Assembling a conventional CUDA_HOME, apart from torch's own CUDA files."""

import re
import shutil
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.files import file_digest, file_state, json_digest, write_atomically
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.stand_in import write_stand_in
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.components import STUBS
from cuwheels.spec.facts import Toolkit
from cuwheels.spec.lock import Lock, LockedToolkit

# Where each tool stands in CUDA_HOME, and where it is moved to make room for its stand-in.
# nvcc finds the others beside itself, so it stays in bin; ptxas writes its own name into cubins.
CUDA_TOOLS = {
    "bin/nvcc": "bin/nvcc.real",
    "bin/cudafe++": "bin/real/cudafe++",
    "bin/fatbinary": "bin/real/fatbinary",
    "bin/ptxas": "bin/real/ptxas",
    "nvvm/bin/cicc": "nvvm/bin/real/cicc",
}
_STUBS = "targets/x86_64-linux/lib/stubs"


def install_cuda(toolkit: LockedToolkit, cache: Cache) -> Path:
    def install(home: Path) -> None:
        if toolkit.conda:
            conda.install(toolkit.conda, home / ".conda", home / ".conda", cache)
        parts = _from_pypi(toolkit, home, cache) if toolkit.pypi else _from_conda(home / ".conda")
        for part in parts:
            part.rename(home / part.name)
        if toolkit.pypi and toolkit.conda:
            shutil.copytree(home / ".conda" / _STUBS, home / "lib/stubs", dirs_exist_ok=True)
        (home / "lib64").symlink_to("lib")
        for library in home.glob("lib/*.so.*"):
            link = library.with_name(library.name.partition(".so.")[0] + ".so")
            if not link.exists():
                link.symlink_to(library.name)
        for public, real in CUDA_TOOLS.items():
            (home / real).parent.mkdir(exist_ok=True)
            (home / public).rename(home / real)
            write_stand_in(home / public, str(Path(real).relative_to(Path(public).parent)))

    return cache.installed("cuda", _contents(toolkit), install, write_stand_in)


def real_tool(home: Path, name: str) -> Path:
    return next(home / real for public, real in CUDA_TOOLS.items() if Path(public).name == name)


def tool_digests(home: Path) -> dict[str, str]:
    digests = {Path(name).name: _digest(home / real) for name, real in CUDA_TOOLS.items()}
    libdevice = map(_digest, sorted(home.glob("nvvm/libdevice/*")))
    return digests | {"cicc": json_digest([digests["cicc"], *libdevice])}


def ask_toolkit(lock: Lock, cache: Cache) -> Toolkit | None:
    """What the real toolkit says that it supports, if it is installed already."""
    home = cache.if_installed("cuda", _contents(LockedToolkit.of(lock)))
    if home is None:
        return None
    try:
        listed = subprocess.run([home / "bin/nvcc.real", "--list-gpu-code"], capture_output=True)
        gcc = re.search(r"__GNUC__ > (\d+)", (home / "include/crt/host_config.h").read_text())
    except OSError:
        return None  # it is damaged, and the build will install it again
    if listed.returncode or not gcc:
        return None
    return Toolkit(parse_archs(listed.stdout.decode()), int(gcc[1]))


def driver_stub(toolkit: LockedToolkit, cache: Cache) -> Path:
    """A folder whose libcuda.so.1 and the like let a library load where there is no driver."""
    packages = [package for package in toolkit.conda if package.name in STUBS.values()]

    def install(folder: Path) -> None:
        conda.install(packages, folder, folder, cache)
        for stub in (folder / _STUBS).glob("*.so"):
            shutil.copy(stub, folder / f"{stub.name}.1")

    return cache.installed("stub", [package.sha256 for package in packages], install)


def _digest(tool: Path) -> str:
    """They are large, and one command may build many wheels."""
    return _digest_in_state(tool, file_state(tool))


@lru_cache
def _digest_in_state(tool: Path, state: object) -> str:
    return file_digest(tool)


def _contents(toolkit: LockedToolkit) -> object:
    return [p.sha256 for p in toolkit.pypi] + [p.sha256 for p in toolkit.conda]


def _from_pypi(toolkit: LockedToolkit, home: Path, cache: Cache) -> list[Path]:
    pypi.install(toolkit.pypi, Path(sys.executable), cache, target=home / ".wheels")
    return list((home / ".wheels/nvidia/cu13").iterdir())


def _from_conda(prefix: Path) -> list[Path]:
    # Once moved, the profile's ../../bin would be the host's /bin, and find the host's gcc.
    profile = prefix / "bin/nvcc.profile"
    write_atomically(profile, re.sub(rb"\$\(TOP\)/\.\./[^:\n]*:", b"", profile.read_bytes()))
    target = prefix / "targets/x86_64-linux"
    return [prefix / "bin", prefix / "nvvm", target / "include", target / "lib"]
