import argparse
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import setuptools_git_versioning  # noqa: F401
import tabulate  # noqa: F401
import torch
from fixture_setup import demand_file, package
from skbuild import setup

parser = argparse.ArgumentParser()
parser.add_argument("--build-variant", choices=["cuda"], required=True)
parser.add_argument("--nvml_lib_path", type=Path, required=True)
parser.add_argument("--nccl_lib_path", type=Path, required=True)
arguments, sys.argv[1:] = parser.parse_known_args()
assert arguments.nvml_lib_path.is_file()
assert arguments.nccl_lib_path.is_file()
(archs,) = [word for word in sys.argv if word.startswith("-DTORCH_CUDA_ARCH_LIST=")]

demand_file("CUDA_BIN_PATH", "bin/nvcc")
major, minor = map(int, torch.version.cuda.split("."))
major_nvcc, minor_nvcc = 13, 3
is_torchs_nvcc = major == major_nvcc and minor == minor_nvcc
assert is_torchs_nvcc
os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = "0"
assert os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] != "0"
# The worst case: a revision with no variable for either.
build = SimpleNamespace(package_name=lambda: "mslk-cuda-nightly", package_version=lambda: "2026.1")

setup(
    name=build.package_name(),
    version=build.package_version(),
    packages=package("mslk")["packages"],
    cmake_args=[f"-DCMAKE_PREFIX_PATH={Path(torch.__file__).parent}", archs],
)
