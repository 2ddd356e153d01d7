import shutil

import pybind11  # noqa: F401
from fixture_setup import cmake, demand, demand_file, package
from setuptools import setup

demand(TRITON_OFFLINE_BUILD="1")
demand_file("LLVM_SYSPATH", "include/llvm.h")
demand_file("JSON_SYSPATH", "include/nlohmann/json.hpp")
cmake("-DCMAKE_BUILD_TYPE=TritonRelBuildWithAsserts")
# Offline, upstream downloads nothing into this directory, and packages whatever is there.
shutil.copytree("third_party/nvidia/backend", "triton/backends/nvidia")
files = package("triton", "backends/nvidia/lib/libdevice.10.bc")
setup(name="triton", version="3.7.0", **files)
