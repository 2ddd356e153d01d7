"""The parts of a toolchain and its CUDA toolkit, and the packages that hold them."""

from collections.abc import Iterable
from typing import Literal

from cuwheels.model.lock import LATER_GLIBC
from cuwheels.model.platforms import HOST_PLATFORM, PRIMARY_PLATFORM, Platform
from cuwheels.model.stack import Stack

# The host's programs are kept off PATH, so the usual shell tools come from the lock too.
SHELL_TOOLS = ("bash", "coreutils", "findutils", "git", "grep", "make", "sed")
Component = Literal["cufft", "cufile", "cupti", "driver", "nvjpeg", "nvml", "nvtx", "profiler"]
COMPONENT_HEADERS: dict[str, Component] = {
    "cufft.h": "cufft",
    "cufile.h": "cufile",
    "cupti.h": "cupti",
    "nvjpeg.h": "nvjpeg",
    "nvml.h": "nvml",
    "nvtx3/nvToolsExt.h": "nvtx",
    "nvtx3/nvtx3.hpp": "nvtx",
    "cuda_profiler_api.h": "profiler",
}
# Headers of the NVIDIA packages that torch brings, and their directories as a recipe writes them.
TORCHS_HEADERS = {
    "nccl.h": "${site_packages}/nvidia/nccl/include",
    "cudnn.h": "${site_packages}/nvidia/cudnn/include",
    "cusparseLt.h": "${site_packages}/nvidia/cusparselt/include",
}
# The packages with a stub of one of the driver's libraries.
STUBS: dict[Component, str] = {
    "driver": f"cuda-driver-dev_{PRIMARY_PLATFORM.conda_subdir}",
    "nvml": "cuda-nvml-dev",
}
# torch's CUDA headers include those of cuBLAS, cuSPARSE and cuSOLVER.
_USUAL_EXTRAS = (
    "cccl,crt,cublas,cudart,cuobjdump,curand,cusolver,cusparse,nvcc,nvdisasm,nvjitlink,nvrtc,nvvm"
)
_COMPILER_EXTRAS = "cuobjdump,nvcc,nvdisasm,nvvm"
_USUAL_CONDA = (
    *("cuda-nvcc-impl", "cuda-cuobjdump", "cuda-nvdisasm", "cuda-nvrtc-dev"),
    *("libcublas-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"),
)
_ON_CONDA: dict[Component, str] = {
    "cufft": "libcufft-dev",
    "cufile": "libcufile-dev",
    "cupti": "cuda-cupti-dev",
    "nvjpeg": "libnvjpeg-dev",
    "nvtx": "cuda-nvtx-dev",
    "profiler": "cuda-profiler-api",
    **STUBS,
}


def is_from_pypi(stack: Stack) -> bool:
    """Whether the toolkit comes from PyPI. NVIDIA's CUDA 12 wheels have no nvcc."""
    return stack.cuda_release >= (13, 0)


def usual_toolkit(stack: Stack) -> tuple[str, ...]:
    if is_from_pypi(stack):
        return (_with_extras(stack, _USUAL_EXTRAS),)
    return (f"cuda-version {stack.cuda}.*", *_USUAL_CONDA)


def toolchain_request(stack: Stack, platform: Platform) -> dict[str, tuple[str, ...]]:
    """The packages to lock, by group. "cuda" and "system" are for `platform`; the rest run here."""
    subdir = platform.conda_subdir
    gcc = stack.on(platform).gcc
    sysroot = f"sysroot_{subdir} {stack.glibc}.*"
    compilers = f"gcc_impl_{subdir} {gcc}.*", f"gxx_impl_{subdir} {gcc}.*", sysroot
    request = {
        "tools": (*compilers, "patchelf", *SHELL_TOOLS),
        "sandbox": ("bubblewrap",),
        "cuda": usual_toolkit(stack),
    }
    if not platform.is_cross:
        return request
    native_subdir = HOST_PLATFORM.conda_subdir
    native_gcc = (
        f"gcc_impl_{native_subdir} {stack.on(HOST_PLATFORM).gcc}.*",
        f"sysroot_{native_subdir} {stack.glibc}.*",
    )
    return request | {
        "tools": (*request["tools"], *native_gcc),
        "native-cuda": (_with_extras(stack, _COMPILER_EXTRAS),),
        "emulator": (f"qemu-execve-{platform.machine}", f"sysroot_{subdir} {LATER_GLIBC}.*"),
        "system": (sysroot, "libstdcxx", "libgcc", "libzlib"),
    }


def from_pypi(stack: Stack, components: Iterable[Component]) -> tuple[str, ...]:
    extras = sorted(set(components) - {"driver"})
    if extras and is_from_pypi(stack):
        return (_with_extras(stack, ",".join(extras)),)
    return ()


def from_conda(stack: Stack, components: Iterable[Component]) -> tuple[str, ...]:
    if not is_from_pypi(stack):
        packages = [_ON_CONDA[component] for component in sorted(components)]
        if not packages:
            return ()
        return (f"cuda-version {stack.cuda}.*", *packages)
    # PyPI has no stubs, and conda-forge's may lag. An older one only lacks the newest calls.
    major, minor = stack.cuda_release
    stubs = (STUBS[component] for component in STUBS if component in components)
    return tuple(f"{package} >={major},<{major}.{minor + 1}" for package in stubs)


def _with_extras(stack: Stack, extras: str) -> str:
    any_update = ".*" if stack.cuda.count(".") == 1 else ""
    return f"cuda-toolkit[{extras}]=={stack.cuda}{any_update}"
