"""The wheel holds the files and the device code that its plan promises, and no other code."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cuwheels.binary.coverage import best, compression_driver, ptx_driver, service
from cuwheels.binary.elf import Binary
from cuwheels.diagnose.findings import Finding
from cuwheels.plan import Plan
from cuwheels.spec.archs import Arch
from cuwheels.spec.facts import minimum_driver
from cuwheels.verify.subject import Subject

_DIALECT_FIX = "Check that the recipe passes the targets in the way that the package reads them."
_LOG_FIX = "Find in the log why it was not built."


def check_contents(subject: Subject, plan: Plan) -> Iterator[Finding]:
    for pattern in plan.recipe.wheel.contents:
        if not any(fnmatchcase(name, pattern) for name in subject.files):
            yield Finding("contents", f"{subject.name} has no {pattern}.", _LOG_FIX)


def check_targets(subject: Subject) -> Iterator[Finding]:
    plan = subject.plan
    if plan is None:
        yield Finding(
            "no-kernel-image",
            f"{subject.name}: its targets were not checked, since no recipe says what to expect.",
            "Pass --recipe, or see them with `cuwheels inspect`.",
            "unknown",
        )
        return
    for pattern in (*plan.recipe.wheel.targets, *plan.recipe.wheel.for_every_gpu):
        if not any(fnmatchcase(binary.path, pattern) for binary in subject.binaries):
            message = f"{subject.name} has no binary that matches {pattern}."
            yield Finding("no-kernel-image", message, _LOG_FIX)
    with_code = [binary for binary in subject.binaries if binary.has_device_code]
    bundled = [binary for binary in with_code if binary.path.partition("/")[0].endswith(".libs")]
    for binary in bundled:  # someone else chose their targets
        if lacking := [str(t.gpu) for t in plan.targets if service(binary, t.gpu).route == "none"]:
            message = f"{subject.name}: {binary.path} has no code for {', '.join(lacking)}."
            yield Finding("no-kernel-image", message, "Bundle a build of it for these GPUs.")
    with_code = [binary for binary in with_code if binary not in bundled]
    if plan.targets and not with_code:
        yield Finding("no-kernel-image", f"{subject.name} holds no CUDA code.", _DIALECT_FIX)
    elif plan.recipe.cuda.kernels in ("grouped", "fixed"):
        yield from _check_groups(subject.name, with_code, plan)
    for binary in with_code:
        if (expected := _expected(binary, plan)) is not None:
            yield from _compare(f"{subject.name}: {binary.path}", expected, binary)
    usual = minimum_driver(plan.stack.cuda) or 0
    if (needed := compression_driver(subject.binaries) or 0) > usual:
        message = f"{subject.name}'s kernels are compressed so that they need driver {needed}."
        fix = f"Tell the wheel's users, or leave out --compress-mode to serve driver {usual}."
        yield Finding("driver-too-old", message, fix, "warning")


def _expected(binary: Binary, plan: Plan) -> set[str] | None:
    """Exactly the code that the binary must hold, where the recipe says so."""
    for pattern, targets in plan.recipe.wheel.targets.items():
        if fnmatchcase(binary.path, pattern):
            return _code_names(targets, [target for target in targets if target.ptx])
    is_exact = plan.recipe.cuda.kernels in ("planned", "none")
    return _code_names(plan.cubins, plan.ptx) if is_exact else None


def _compare(where: str, expected: set[str], binary: Binary) -> Iterator[Finding]:
    """Every fatbin needs every target, since the driver picks from each on its own."""
    fatbins = binary.fatbins_with_code or binary.fatbins
    found = [_code_names(fatbin.cubins, fatbin.ptx) for fatbin in fatbins]
    if lacking := [expected - own for own in found if expected - own]:
        is_part = len(lacking) < len(found)
        part = f" in {len(lacking)} of its {len(found)} CUDA files" if is_part else ""
        message = f"{where} lacks {', '.join(sorted(set.union(*lacking)))}{part}."
        yield Finding("no-kernel-image", message, _DIALECT_FIX)
    yield from _surplus(where, set.union(*found) - expected)


def _surplus(where: str, names: set[str]) -> Iterator[Finding]:
    if names:
        message = f"{where} holds {', '.join(sorted(names))}, which was not planned."
        yield Finding("arch-list", message, _DIALECT_FIX)


def _check_groups(name: str, binaries: list[Binary], plan: Plan) -> Iterator[Finding]:
    """Such a package picks targets per group of kernels, within the planned generations."""
    for target in plan.targets:
        route = best(service(binary, target.gpu) for binary in binaries).route
        if route == "none" or (route == "ptx" and target in plan.cubins):
            message = f"{name} has no cubin that runs on {target.gpu}."
            yield Finding("no-kernel-image", message, _DIALECT_FIX)
    for binary in binaries:
        where = f"{name}: {binary.path}"
        routes = {target.gpu: service(binary, target.gpu) for target in plan.targets}
        lacking = [str(gpu) for gpu, found in routes.items() if found.route in ("ptx", "none")]
        by_ptx = [gpu for gpu, found in routes.items() if found.by_ptx or found.route == "ptx"]
        partial = {gpu: found.lacking for gpu, found in routes.items() if found.is_partial}
        if lacking and any(fnmatchcase(binary.path, p) for p in plan.recipe.wheel.for_every_gpu):
            message = f"{where} has no cubin that runs on {', '.join(lacking)}."
            yield Finding("no-kernel-image", message, _DIALECT_FIX)
        elif by_ptx:
            drivers = [ptx_driver(binary, gpu) or 0 for gpu in by_ptx]
            driver = max(drivers) if all(drivers) else "as new as the toolkit"
            part = "" if all(routes[gpu].route == "ptx" for gpu in by_ptx) else "some kernels for "
            message = (
                f"{where} serves {part}{', '.join(map(str, by_ptx))} only by PTX, "
                f"with driver {driver} or newer."
            )
            yield Finding("ptx-too-new", message, "Tell the wheel's users.", "warning")
        if partial:
            counts = ", ".join(f"{count} for {gpu}" for gpu, count in partial.items())
            total = len(binary.fatbins_with_code)
            message = f"{where}: of its {total} CUDA files, some have no code: {counts}."
            fix = "That is right only if the package never launches those kernels there."
            yield Finding("no-kernel-image", message, fix, "warning")
        # Code that comes with PTX is the route to later GPUs, so it may be older than any planned.
        majors = {target.major for target in (*plan.targets, *binary.ptx)}
        cubins = (cubin for fatbin in binary.fatbins_with_code for cubin in fatbin.cubins)
        yield from _surplus(where, {cubin.sm for cubin in cubins if cubin.major not in majors})


def _code_names(cubins: Iterable[Arch], ptx: Iterable[Arch]) -> set[str]:
    return {target.sm for target in cubins} | {target.compute for target in ptx}
