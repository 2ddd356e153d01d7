import os

import yaml  # noqa: F401
from fixture_setup import cmake, demand, package
from setuptools import setup

demand(USE_CUDA="1", BUILD_TEST="0", USE_SYSTEM_NCCL="1", PYTORCH_BUILD_NUMBER="1")
demand(USE_NNPACK="0", USE_MAGMA="0", USE_CUDSS="0", BLAS="MKL")
demand(USE_STATIC_MKL="1")
archs = os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").split(";")
cmake(f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{arch}-real' for arch in archs)}")
setup(
    name="torch",
    version=os.environ["PYTORCH_BUILD_VERSION"],
    install_requires=["filelock", "setuptools<82"],
    **package("torch", "include/torch/extension.h"),
)
