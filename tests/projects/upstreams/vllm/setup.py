import os

import setuptools_rust  # noqa: F401
import setuptools_scm  # noqa: F401
import torch
from fixture_setup import cmake, demand, demand_file, package
from setuptools import setup

demand(VLLM_TARGET_DEVICE="cuda", CMAKE_BUILD_TYPE="Release")
demand(VLLM_USE_PRECOMPILED=None, VLLM_FLASH_ATTN_SRC_DIR=None)
for name in ("VLLM_CUTLASS", "FLASH_MLA", "DEEPGEMM", "QUTLASS", "FMHA_SM100"):
    demand_file(f"{name}_SRC_DIR", "CMakeLists.txt")
demand_file("TRITON_KERNELS_SRC_DIR", "__init__.py")
if "9.0" not in os.environ["TORCH_CUDA_ARCH_LIST"]:
    ext_modules.append(CMakeExtension(name="vllm.vllm_flash_attn._vllm_fa3_C"))  # noqa: F821
cmake(
    f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}",
    *os.environ["CMAKE_ARGS"].split(),
)
setup(
    name="vllm",
    version=os.environ["VLLM_VERSION_OVERRIDE"],
    install_requires=["torch==2.11.0", "torchaudio==2.11.0", "torchvision==0.26.0"],
    **package(
        "vllm", "third_party/triton_kernels/__init__.py", "vllm_flash_attn/cute/interface.py"
    ),
)
