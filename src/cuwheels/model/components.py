"""The parts of a CUDA toolkit, and the packages that hold them."""

from collections.abc import Iterable
from typing import Literal

from cuwheels.model.stack import Stack
from cuwheels.platforms import Platform

Component = Literal["cufft", "cufile", "cupti", "driver", "nvjpeg", "nvml", "nvtx", "profiler"]
# The packages with a stub of one of the driver's libraries.
STUBS: dict[Component, str] = {"driver": "cuda-driver-dev_{subdir}", "nvml": "cuda-nvml-dev"}
# torch's CUDA headers include those of cuBLAS, cuSPARSE and cuSOLVER.
_USUAL_EXTRAS = (
    "cccl,crt,cublas,cudart,cuobjdump,curand,cusolver,cusparse,nvcc,nvdisasm,nvjitlink,nvrtc,nvvm"
)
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


def from_pypi(stack: Stack, components: Iterable[Component]) -> tuple[str, ...]:
    extras = sorted(set(components) - {"driver"})
    return (_with_extras(stack, ",".join(extras)),) if extras and is_from_pypi(stack) else ()


def from_conda(
    stack: Stack, components: Iterable[Component], platform: Platform
) -> tuple[str, ...]:
    names = {key: name.format(subdir=platform.conda_subdir) for key, name in _ON_CONDA.items()}
    if not is_from_pypi(stack):
        packages = [names[component] for component in sorted(components)]
        return (f"cuda-version {stack.cuda}.*", *packages) if packages else ()
    # PyPI has no stubs, and conda-forge's may lag. An older one only lacks the newest calls.
    major, minor = stack.cuda_release
    stubs = (names[component] for component in STUBS if component in components)
    return tuple(f"{package} >={major},<{major}.{minor + 1}" for package in stubs)


def _with_extras(stack: Stack, extras: str) -> str:
    any_update = ".*" if stack.cuda.count(".") == 1 else ""
    return f"cuda-toolkit[{extras}]=={stack.cuda}{any_update}"
