"""Make triton's source buildable offline, with gcc, and without debug information."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ARCHIVES, BACKEND = Path(os.environ["NVIDIA_ARCHIVES"]), Path("third_party/nvidia/backend")


def stop(problem):
    sys.exit(f"error: {problem}. Update steps/triton.py for this version of triton.")


def existing(path):
    return path if path.exists() else stop(f"{path} does not exist")


def copy_nvidia_tools():
    """An offline build packages what is in the backend's directory, and downloads nothing to it."""
    (existing(BACKEND) / "bin").mkdir(exist_ok=True)
    for tool in ("ptxas", "ptxas-blackwell", "cuobjdump", "nvdisasm"):
        program = ARCHIVES / tool / "bin" / tool.removesuffix("-blackwell")
        shutil.copy(existing(program), BACKEND / "bin" / tool)
    crt = "crt-12" if (ARCHIVES / "crt-12").exists() else "crt"
    for name in (crt, "cudart", "cupti"):
        headers = existing(ARCHIVES / name / "include")
        shutil.copytree(headers, BACKEND / "include", dirs_exist_ok=True)
    shutil.copytree(existing(ARCHIVES / "cupti/lib"), BACKEND / "lib/cupti", dirs_exist_ok=True)


def find_llvm():
    """The recipe has two sources for it, of which each version names one."""
    if not (ARCHIVES / "llvm").exists():
        existing(ARCHIVES / "llvm-numbered").rename(ARCHIVES / "llvm")


def drop_debug_information():
    """It is over half of libtriton.so, and keeps every file out of the compile cache."""
    path = existing(Path("CMakeLists.txt"))
    text, count = re.subn(r'(_TRITONRELBUILDWITHASSERTS "-O2) -g"', r'\1"', path.read_text())
    if not count:
        stop("CMakeLists.txt does not set -O2 -g for TritonRelBuildWithAsserts")
    path.write_text(text)


def supply_newer_libstdcxx():
    """The prebuilt LLVM calls functions that libstdc++ has only from gcc 13 on."""
    version = subprocess.check_output([os.environ["CXX"], "-dumpversion"], text=True)
    if int(version.partition(".")[0]) >= 13:
        return
    prefix = Path(os.environ["CMAKE_PREFIX_PATH"])
    archive = next(prefix.glob("lib/gcc/*/*/libstdc++.a"), None)
    if archive is None:
        stop(f"{prefix} has no libstdc++.a")
    directory = Path(os.environ["NEWER_LIBSTDCXX"])
    directory.mkdir()
    (directory / archive.name).symlink_to(archive)


if "TRITON_OFFLINE_BUILD" not in existing(Path("setup.py")).read_text():
    stop("setup.py does not read TRITON_OFFLINE_BUILD")
copy_nvidia_tools()
find_llvm()
drop_debug_information()
supply_newer_libstdcxx()
