"""Facts about this machine: the cores and memory a build may use, and its GPUs."""

import ctypes
import math
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from cuwheels.model.arch import Arch, parse_archs
from cuwheels.model.facts import cuda_level, driver_branch, driver_for_toolkit

CGROUP_ROOT = Path("/sys/fs/cgroup")
WSL_NVML = "/usr/lib/wsl/lib/libnvidia-ml.so.1"
OWN_CGROUPS = Path("/proc/self/cgroup")
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


@dataclass(frozen=True)
class ResourceLimits:
    cores: int
    memory: int


def usable_cores(root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> int:
    """The cores that both CPU affinity and every cgroup quota above us allow."""
    limits = [len(os.sched_getaffinity(0))]
    for group in _cgroups("cpu", root, membership):
        quota = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, min(limits))


def usable_memory(root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> int:
    """Bytes that are free both on the machine and under every cgroup limit above us."""
    limits = [psutil.virtual_memory().available]
    for group in _cgroups("memory", root, membership):
        stat = _words(group / "memory.stat")
        usage = dict(zip(stat[::2], stat[1::2], strict=False))
        # The page cache is left out: the kernel gives it back under pressure.
        used = int(usage.get("anon") or usage.get("total_rss") or 0)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(limit) - used for limit in _words(group / name) if limit.isdigit()]
    return max(0, min(limits))


@dataclass(frozen=True)
class Gpu:
    capability: str
    """Such as "8.6"."""
    name: str
    """For CUDA_VISIBLE_DEVICES: its UUID, or its index if it gives none."""


def visible_gpus() -> list[Gpu]:
    """The GPUs that answer and that CUDA_VISIBLE_DEVICES shows, in its order."""
    found: dict[int, Gpu] = {}
    with _nvml() as nvml:
        nvml.nvmlInit()
        for index in range(nvml.nvmlDeviceGetCount()):
            with suppress(nvml.NVMLError):  # one that has fallen off the bus
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                capability = "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle))
                found[index] = Gpu(capability, str(index))
                found[index] = Gpu(capability, nvml.nvmlDeviceGetUUID(handle))
    if not found or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return list(found.values())
    try:
        return _gpus_of_cuda()
    except OSError:  # without libcuda, nothing can say which of them the variable means
        return list(found.values())


def _gpus_of_cuda() -> list[Gpu]:
    """Ask CUDA itself. It numbers the fastest GPU first, and NVML goes by the bus."""
    cuda = ctypes.CDLL("libcuda.so.1")

    def answer(function: Any, *arguments: object) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *arguments)
        return value.value

    cuda.cuInit(0)  # if this finds no GPU, the count stays at 0
    gpus = []
    for index in range(answer(cuda.cuDeviceGetCount)):
        device = answer(cuda.cuDeviceGet, index)
        major = answer(cuda.cuDeviceGetAttribute, _CAPABILITY_MAJOR, device)
        minor = answer(cuda.cuDeviceGetAttribute, _CAPABILITY_MINOR, device)
        identity = ctypes.create_string_buffer(16)
        cuda.cuDeviceGetUuid(identity, device)
        gpus.append(Gpu(f"{major}.{minor}", f"GPU-{uuid.UUID(bytes=identity.raw)}"))
    return gpus


def gpu_capabilities() -> list[str]:
    """The compute capability of each visible GPU. The list is empty without a driver."""
    return [gpu.capability for gpu in visible_gpus()]


def installed_driver() -> tuple[str, str] | None:
    """The driver's version, and the newest CUDA that its libcuda has."""
    with _nvml() as nvml:
        nvml.nvmlInit()
        cuda = nvml.nvmlSystemGetCudaDriverVersion_v2()
        return nvml.nvmlSystemGetDriverVersion(), f"{cuda // 1000}.{cuda % 1000 // 10}"
    return None


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[Arch, ...] = ()
    driver: str | None = None
    branch: int | None = None
    """The driver's major version, or a newer one if NVIDIA's compatibility package provides it."""
    is_described: bool = False
    """The user named the GPUs, so they may not be this machine's."""


def read_hardware(gpu: str | None, driver: str | None) -> Hardware:
    """Return this machine's GPUs and driver, unless --gpu or --driver describes another."""
    if driver is not None and cuda_level(driver):
        driver = str(driver_branch(driver))
    if gpu is not None:
        gpus = tuple(arch.gpu for arch in parse_archs(gpu, gpu_capabilities))
        return Hardware(gpus, driver, _branch(driver), is_described=True)
    capabilities = gpu_capabilities()
    if capabilities:
        gpus = parse_archs(" ".join(capabilities))
    else:
        gpus = ()
    installed = None if driver else installed_driver()
    if installed is None:
        return Hardware(gpus, driver, _branch(driver))
    version, cuda = installed
    branch = int(version.partition(".")[0])
    return Hardware(gpus, version, max(branch, driver_for_toolkit(cuda) or 0))


def _branch(driver: str | None) -> int | None:
    return None if driver is None else driver_branch(driver)


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    with suppress(OSError):
        ctypes.CDLL(WSL_NVML)  # WSL2 does not always put it on the loader's path
    with suppress(pynvml.NVMLError):
        yield pynvml


def _cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """This process's cgroup directory and its ancestors, under cgroup v1 and v2."""
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / controller if controllers else root
        relative = Path(name.lstrip("/"))
        yield from (mount / directory for directory in (relative, *relative.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def has_network() -> bool:
    """Whether any interface but loopback has an address."""
    families = socket.AF_INET, socket.AF_INET6
    others = (addresses for name, addresses in psutil.net_if_addrs().items() if name != "lo")
    return any(address.family in families for addresses in others for address in addresses)


def cpu_seconds() -> float:
    """The CPU time of this process, and of those of its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
