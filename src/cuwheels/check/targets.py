"""A package's device code is what its plan promises."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cuwheels.check.distribution import Distribution
from cuwheels.check.target_env import TargetEnv
from cuwheels.model.arch import Arch
from cuwheels.model.facts import minimum_driver
from cuwheels.model.findings import Code, Finding
from cuwheels.plan.plan import HOPPER_ONLY, Plan
from cuwheels.wheel.coverage import compression_driver, loadable_code, ptx_driver
from cuwheels.wheel.elf import Binary

_DIALECT_FIX = "Check that the recipe passes the targets in the way that the package reads them."
_LOG_FIX = "Find in the log why it was not built."


def check_targets(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    plan = dist.plan
    if plan is None:
        yield Finding(
            Code.NO_KERNEL_IMAGE,
            f"{dist.name}: its targets were not checked, since no recipe says what to expect.",
            "Pass --recipe, or see them with `cuwheels inspect`.",
            "unknown",
        )
        return
    for pattern in (*plan.recipe.wheel.targets, *plan.recipe.wheel.for_every_gpu):
        if not any(fnmatchcase(binary.path, pattern) for binary in dist.binaries):
            message = f"{dist.name} has no binary that matches {pattern}."
            yield Finding(Code.NO_KERNEL_IMAGE, message, _LOG_FIX)
    with_code = dist.with_device_code
    bundled = [binary for binary in with_code if binary.path.partition("/")[0].endswith(".libs")]
    for binary in bundled:  # someone else chose their targets
        lacking = [str(t.gpu) for t in plan.targets if loadable_code(binary, t.gpu).route == "none"]
        if lacking:
            message = f"{dist.name}: {binary.path} has no code for {', '.join(lacking)}."
            yield Finding(Code.NO_KERNEL_IMAGE, message, "Bundle a build of it for these GPUs.")
    with_code = [binary for binary in with_code if binary not in bundled]
    if plan.targets and not with_code:
        yield Finding(Code.NO_KERNEL_IMAGE, f"{dist.name} holds no CUDA code.", _DIALECT_FIX)
    elif plan.recipe.cuda.kernels in ("grouped", "fixed"):
        yield from _check_groups(dist.name, with_code, plan)
    for binary in with_code:
        expected = _expected(binary, plan)
        if expected is not None:
            yield from _compare(f"{dist.name}: {binary.path}", expected, binary)
    needed = compression_driver(dist.binaries, plan.stack.cuda)
    if needed:
        usual = minimum_driver(plan.stack.cuda)
        message = f"{dist.name}'s kernels are compressed so that they need driver {needed}."
        fix = f"Tell the wheel's users, or leave out --compress-mode to serve driver {usual}."
        yield Finding(Code.DRIVER_TOO_OLD, message, fix, "warning")


def _expected(binary: Binary, plan: Plan) -> set[str] | None:
    """Exactly the code that the binary must hold, where the recipe says so."""
    for pattern, targets in plan.recipe.wheel.targets.items():
        if fnmatchcase(binary.path, pattern):
            return _code_names(targets, [target for target in targets if target.ptx])
    is_exact = plan.recipe.cuda.kernels in ("planned", "none")
    if not is_exact:
        return None
    if plan.recipe.cuda.needs_sm90a is None and HOPPER_ONLY not in binary.cubins:
        plan = plan.without_sm90a()  # the recipe does not insist, so the kernels' bodies decide
    return _code_names(plan.compiled, plan.ptx)


def _compare(where: str, expected: set[str], binary: Binary) -> Iterator[Finding]:
    """Report missing or surplus targets. The driver picks from each fatbin on its own."""
    fatbins = binary.fatbins_with_code or binary.fatbins
    found = [_code_names(fatbin.cubins, fatbin.ptx) for fatbin in fatbins]
    if not binary.fatbins_with_code:
        # In a rehearsal, a file's fatbin looks like the one that nvcc adds when it links. So a
        # target is missing only if none has it, and surplus only if all do.
        found = [set.union(*found) & expected | set.intersection(*found)]
    lacking = [expected - names for names in found if expected - names]
    if lacking:
        is_part = len(lacking) < len(found)
        part = ""
        if is_part:
            part = f" in {len(lacking)} of its {len(found)} CUDA files"
        message = f"{where} lacks {', '.join(sorted(set.union(*lacking)))}{part}."
        yield Finding(Code.NO_KERNEL_IMAGE, message, _DIALECT_FIX)
    yield from _surplus(where, set.union(*found) - expected)


def _surplus(where: str, names: set[str]) -> Iterator[Finding]:
    if names:
        message = f"{where} holds {', '.join(sorted(names))}, which was not planned."
        yield Finding(Code.ARCH_LIST, message, _DIALECT_FIX)


def _check_groups(name: str, binaries: list[Binary], plan: Plan) -> Iterator[Finding]:
    """Check a package that picks targets per group of kernels, within the planned generations."""
    for target in plan.targets:
        routes = {loadable_code(binary, target.gpu).route for binary in binaries} - {"none"}
        if routes <= {"ptx"}:
            message = f"{name} has no cubin that runs on {target.gpu}."
            yield Finding(Code.NO_KERNEL_IMAGE, message, _DIALECT_FIX)
    for binary in binaries:
        yield from _check_grouped_binary(f"{name}: {binary.path}", binary, plan)


def _check_grouped_binary(where: str, binary: Binary, plan: Plan) -> Iterator[Finding]:
    loadable = {target.gpu: loadable_code(binary, target.gpu) for target in plan.targets}
    lacking = [str(gpu) for gpu, found in loadable.items() if found.route in ("ptx", "none")]
    by_ptx = [gpu for gpu, found in loadable.items() if found.by_ptx or found.route == "ptx"]
    partial = {gpu: found.lacking for gpu, found in loadable.items() if found.is_partial}
    if lacking and any(fnmatchcase(binary.path, p) for p in plan.recipe.wheel.for_every_gpu):
        message = f"{where} has no cubin that runs on {', '.join(lacking)}."
        yield Finding(Code.NO_KERNEL_IMAGE, message, _DIALECT_FIX)
    elif by_ptx:
        drivers = [ptx_driver(binary, gpu) or 0 for gpu in by_ptx]
        driver = max(drivers) if all(drivers) else "as new as the toolkit"
        served = ", ".join(map(str, by_ptx))
        if any(loadable[gpu].route != "ptx" for gpu in by_ptx):
            served = f"some kernels for {served}"
        message = f"{where} serves {served} only by PTX, with driver {driver} or newer."
        yield Finding(Code.PTX_TOO_NEW, message, "Tell the wheel's users.", "warning")
    if partial:
        counts = ", ".join(f"{count} for {gpu}" for gpu, count in partial.items())
        total = len(binary.fatbins_with_code)
        message = f"{where}: of its {total} CUDA files, some have no code: {counts}."
        fix = "That is right only if the package never launches those kernels there."
        yield Finding(Code.NO_KERNEL_IMAGE, message, fix, "warning")
    # Code that comes with PTX is the route to later GPUs, so it may be older than any planned.
    majors = {target.major for target in (*plan.compiled, *binary.ptx)}
    cubins = (cubin for fatbin in binary.fatbins_with_code for cubin in fatbin.cubins)
    yield from _surplus(where, {cubin.sm for cubin in cubins if cubin.major not in majors})


def _code_names(cubins: Iterable[Arch], ptx: Iterable[Arch]) -> set[str]:
    return {target.sm for target in cubins} | {target.compute for target in ptx}
