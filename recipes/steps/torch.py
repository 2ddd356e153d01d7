"""Put libraries where torch's CMake looks for them, and give torch its OpenMP runtime."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def stop(problem):
    sys.exit(f"error: {problem}. Update steps/torch.py, or the packages in the recipe.")


def matching(directory, pattern):
    return sorted(directory.glob(pattern)) or stop(f"{directory} has no {pattern}")


def link(directory, target, name=None):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / (name or target.name)).symlink_to(target)


def link_nvidia_libraries(links):
    for name in ("cudnn", "cusparselt", "nccl"):
        package = Path(sysconfig.get_path("purelib"), "nvidia", name)
        for header in matching(package, "include/[!_]*"):
            link(links / "include", header)
        for library in matching(package, "lib/*.so.*"):
            link(links / "lib", library)
            # The wheels have no unversioned names.
            link(links / "lib", library, library.name.partition(".so.")[0] + ".so")


def link_mkl(links):
    """MKL is in Python's prefix, where CMake would also find Python's own libraries."""
    for header in matching(Path(sys.prefix), "include/mkl*.h"):
        link(links / "include", header)
    for library in matching(Path(sys.prefix), "lib/libmkl_*.a"):
        link(links / "lib", library)


def copy_openmp_runtime():
    """It keeps its own name, because extensions expect to share torch's copy."""
    found = subprocess.check_output([os.environ["CC"], "-print-file-name=libgomp.so"], text=True)
    if not (gomp := Path(found.strip())).is_absolute():
        stop("gcc has no libgomp.so")
    Path("torch/lib").mkdir(parents=True, exist_ok=True)
    shutil.copy(gomp, "torch/lib/libgomp.so.1")


link_nvidia_libraries(Path(os.environ["NVIDIA_LIBRARIES"]))
link_mkl(Path(os.environ["CMAKE_PREFIX_PATH"]))
copy_openmp_runtime()
