"""A package's device code runs on the user's GPUs and driver."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from packaging.version import Version

from cuwheels.check.diagnose_linking import unused_alternatives
from cuwheels.check.distribution import Distribution, cuda_majors_of
from cuwheels.check.kernels import check_readable, stubs_in
from cuwheels.check.remedies import build_advice
from cuwheels.check.user_target import UserTarget
from cuwheels.machine import Hardware
from cuwheels.model.arch import Arch, code_for
from cuwheels.model.base import as_version
from cuwheels.model.facts import minimum_driver, release_of
from cuwheels.model.findings import Code, Finding, Severity
from cuwheels.model.packages import package_named
from cuwheels.util import first_few
from cuwheels.wheel.coverage import (
    Coverage,
    best_coverage,
    compression_driver,
    coverage_of,
    loadable_code,
    ptx_driver,
)
from cuwheels.wheel.elf import Binary


def check_gpus(dist: Distribution, env: UserTarget) -> Iterator[Finding]:
    hardware = env.hardware
    unused = unused_alternatives(dist, env)
    binaries = [binary for binary in dist.with_device_code if binary.path not in unused]
    chosen = _chosen_by_cuda(dist, env)
    if chosen is not None:
        binaries = chosen
    if chosen == []:
        yield _no_library_for_cuda(dist, env)
    if not binaries:
        return
    fix = build_advice(dist.name, env.setup)
    major = min(cuda_majors_of(binaries), default=None)
    older = "Or take a torch and a build of it for an older CUDA."
    if major:
        too_old = list(check_driver(dist.name, str(major), hardware, older))
    else:
        too_old = []
    yield from too_old
    needed = compression_driver(binaries, str(major or 12))
    if not too_old and hardware.branch and needed and hardware.branch < needed:
        message = f"{dist.name}'s kernels are compressed so that they need driver {needed}."
        yield Finding(Code.DRIVER_TOO_OLD, message, f"Update the driver from {hardware.driver}.")
    for gpu in hardware.gpus:
        yield from _check_gpu(dist.name, binaries, gpu, hardware.branch, fix)
    in_doubt = [
        b for b in binaries if any(coverage_of(b, g).route == "unknown" for g in hardware.gpus)
    ]
    yield from check_readable(dist.name, in_doubt)


def check_driver(name: str, cuda: str, hardware: Hardware, fix: str) -> Iterator[Finding]:
    needed = minimum_driver(cuda) or 0
    if hardware.branch and hardware.branch < needed:
        message = f"{name} uses CUDA {cuda}, which needs driver {needed}, not {hardware.driver}."
        yield Finding(Code.DRIVER_TOO_OLD, message, f"Update the driver. {fix}")


def _libraries_by_cuda(dist: Distribution) -> dict[Version, list[Binary]]:
    found = defaultdict(list)
    for binary in dist.with_device_code:
        match = re.search(r"_cuda(1\d)(\d)(_\w+)?\.so$", binary.path)
        if match:
            found[Version(f"{match[1]}.{match[2]}")].append(binary)
    return found


def _wanted_cuda(variable: str, torchs: str) -> Version:
    digits = re.fullmatch(r"(1\d)(\d)", os.environ.get(variable, ""))
    return Version(f"{digits[1]}.{digits[2]}" if digits else release_of(torchs))


def _chosen_by_cuda(dist: Distribution, env: UserTarget) -> list[Binary] | None:
    """The library that a package loads, if it has one for each CUDA and goes by torch's."""
    package = package_named(dist.name)
    libraries = _libraries_by_cuda(dist)
    if not (package.cuda_variable and libraries and env.torch and env.torch.cuda):
        return None
    wanted = _wanted_cuda(package.cuda_variable, env.torch.cuda)
    version = as_version(dist.version)
    takes_nearest = package.nearest_from and version and version >= Version(package.nearest_from)
    if takes_nearest and package.cuda_variable not in os.environ:
        same_major = sorted(cuda for cuda in libraries if cuda.major == wanted.major)
        older = [cuda for cuda in same_major if cuda <= wanted]
        wanted = next(iter(older[-1:] or same_major), wanted)
    return libraries.get(wanted, [])


def _no_library_for_cuda(dist: Distribution, env: UserTarget) -> Finding:
    variable = package_named(dist.name).cuda_variable
    shipped = sorted(_libraries_by_cuda(dist))
    assert variable and env.torch and env.torch.cuda
    wanted = _wanted_cuda(variable, env.torch.cuda)
    upgrade = f"`pip install -U {dist.name}`."
    fix = f"Run {upgrade}"
    near = [cuda for cuda in shipped if cuda.major == Version(env.torch.cuda).major]
    if near:
        cuda = max((each for each in near if each <= wanted), default=near[0])
        binaries = _libraries_by_cuda(dist)[cuda]
        if all(best_coverage(binaries, gpu).route != "none" for gpu in env.hardware.gpus):
            fix = f"Set {variable}={cuda.major}{cuda.minor}, or run {upgrade}"
    message = (
        f"{dist.name} {dist.version} has no library for CUDA {wanted}, so it goes on without its "
        f"kernels. It has {', '.join(map(str, shipped))}."
    )
    return Finding(Code.VERSION_CONFLICT, message, fix)


def _falls_back_to_older_ptx(binary: Binary, gpu: Arch) -> bool:
    """Whether it has code such as sm_90a, and reaches a later GPU only by PTX from before that."""
    if coverage_of(binary, gpu).route != "ptx":
        return False
    newest = max(target.major for target in binary.ptx if code_for(gpu, (), [target])[1])
    return any(cubin.suffix and newest < cubin.major < gpu.major for cubin in binary.cubins)


def _check_gpu(
    name: str, binaries: list[Binary], gpu: Arch, branch: int | None, fix: str
) -> Iterator[Finding]:
    """Judge one GPU. A binary that lacks it is only a warning if another one serves it."""
    coverages = {binary.path: coverage_of(binary, gpu) for binary in binaries}
    for path, found in coverages.items():
        if found.stubs:
            yield Finding(Code.EMPTY_KERNEL, f"{name}: {path}: {stubs_in(found, gpu)}", fix)
    is_served = any(found.route != "none" for found in coverages.values())
    severity: Severity = "warning" if is_served else "error"
    empty = [path for path, found in coverages.items() if found.has_only_stubs]
    if empty:
        message = f"{name}: no kernel of {first_few(empty)} has a body for {gpu}."
        yield Finding(Code.EMPTY_KERNEL, message, fix, severity)
    lacking = [binary.path for binary in binaries if loadable_code(binary, gpu).route == "none"]
    by_ptx = {
        binary.path: ptx_driver(binary, gpu)
        for binary in binaries
        if coverages[binary.path].route == "ptx" or coverages[binary.path].by_ptx
    }
    partial = [path for path, found in coverages.items() if found.is_partial]
    if partial:
        message = f"{name}: some CUDA files of {first_few(partial)} have no code for {gpu}."
        yield Finding(Code.NO_KERNEL_IMAGE, message, fix, "warning")
    outdated = [binary.path for binary in binaries if _falls_back_to_older_ptx(binary, gpu)]
    if outdated:
        message = (
            f"{name}: {first_few(outdated)} has kernels for one older GPU alone, which its PTX for "
            f"{gpu} lacks. A launch fails if the package chooses them."
        )
        yield Finding(Code.NO_KERNEL_IMAGE, message, f"Take a newer release. {fix}", "warning")
    if lacking:
        targets = sorted(
            {t for binary in binaries if binary.path in lacking for t in binary.cubins}
        )
        has = ""
        if targets:
            has = f" It has {' '.join(t.sm for t in targets)}."
        message = f"{name}: no code for {gpu} in {first_few(lacking)}.{has}"
        yield Finding(Code.NO_KERNEL_IMAGE, message, fix, severity)
    yield from _check_ptx_driver(name, gpu, by_ptx, coverages, branch, fix)


def _check_ptx_driver(
    name: str,
    gpu: Arch,
    drivers: dict[str, int | None],
    coverages: dict[str, Coverage],
    branch: int | None,
    fix: str,
) -> Iterator[Finding]:
    """`drivers` has the oldest driver, if it is known, for each binary that needs its PTX."""
    doubtful = [
        path for path, least in drivers.items() if not (branch and least and least <= branch)
    ]
    if not doubtful:
        return
    needed = drivers[doubtful[0]]
    driver = "a driver newer than any known here"
    if needed:
        driver = f"driver {needed}"
    detail = f"by PTX in {first_few(doubtful)}, which needs {driver}."
    if all(coverages[path].route != "ptx" for path in doubtful):
        message = f"{name}: {gpu} is served in part only {detail}"
        yield Finding(Code.PTX_TOO_NEW, message, fix, "warning")
        return
    severity: Severity = "error" if branch and needed else "unknown"
    yield Finding(Code.PTX_TOO_NEW, f"{name}: {gpu} is served only {detail}", fix, severity)
