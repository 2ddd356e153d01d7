"""A package's kernels have a body for each GPU that it claims, and a sound compiler made them."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from cuwheels.check.distribution import Distribution
from cuwheels.check.target_env import TargetEnv
from cuwheels.model.arch import Arch, serves
from cuwheels.model.facts import gpu_examples
from cuwheels.model.findings import Code, Finding
from cuwheels.plan.plan import Plan
from cuwheels.util import first_few
from cuwheels.wheel.coverage import Coverage, coverage_of, loadable_code, miscompiles_in
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.symbols import demangle

LONGEST_NAME = 100
_STUB_FIX = (
    "Compile for that GPU's own target, such as 9.0a, by --archs or the recipe's `cuda` table."
)
_LIBRARY_FIX = f"{_STUB_FIX} If the library is for other GPUs, say so in `wheel.gpus`."


def check_kernels(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    """The check of `verify` and `build`. With no recipe, a wheel claims what the driver accepts."""
    for binary in dist.with_device_code:
        where = f"{dist.name}: {binary.path}"
        coverages = {gpu: coverage_of(binary, gpu) for gpu in _claimed_gpus(binary, dist.plan)}
        for gpu, found in coverages.items():
            if found.stubs:
                yield Finding(Code.EMPTY_KERNEL, f"{where}: {stubs_in(found, gpu)}", _STUB_FIX)
        gpus = [str(gpu) for gpu, found in coverages.items() if found.has_only_stubs]
        if gpus:
            message = f"{where}: none of its kernels has a body for {', '.join(gpus)}."
            yield Finding(Code.EMPTY_KERNEL, message, _LIBRARY_FIX)
    yield from check_readable(dist.name, dist.with_device_code)
    yield from check_compilers(dist.name, dist.with_device_code)


def stubs_in(found: Coverage, gpu: Arch) -> str:
    name = demangle(found.stubs[0])
    if len(name) > LONGEST_NAME:
        name = name[:LONGEST_NAME] + "..."
    return (
        f"{found.target} has no body for {len(found.stubs)} of the kernels that are meant for "
        f"{gpu}, so they would compute nothing there. The first is {name}"
    )


def check_readable(name: str, binaries: Iterable[Binary]) -> Iterator[Finding]:
    paths = [binary.path for binary in binaries if binary.unknown_entries]
    if paths:
        message = f"{name}: {first_few(paths)} holds device code of a kind that cannot be read."
        yield Finding(Code.EMPTY_KERNEL, message, "A newer cuwheels may read it.", "unknown")


def check_compilers(
    name: str, binaries: Iterable[Binary], gpus: Sequence[Arch] = ()
) -> Iterator[Finding]:
    for fault, version in miscompiles_in(binaries, gpus).items():
        message = f"{name} was compiled with CUDA {version}, which {fault}."
        fix = "Few kernels are hit. If results are wrong, take a build with a newer toolkit."
        yield Finding(Code.MISCOMPILE, message, fix, "warning")


def _claimed_gpus(binary: Binary, plan: Plan | None) -> list[Arch]:
    if plan is None:
        return [gpu for gpu in gpu_examples() if loadable_code(binary, gpu).route == "native"]
    wheel = plan.recipe.wheel
    for pattern, only in (wheel.gpus | wheel.targets).items():
        if fnmatchcase(binary.path, pattern):
            return [gpu for gpu in plan.claimed_gpus if serves(only, gpu)]
    return plan.claimed_gpus
