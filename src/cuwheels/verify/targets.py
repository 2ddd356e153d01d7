"""The wheel holds the files and the device code that its plan promises, and no other code."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cuwheels.binary.coverage import best, service
from cuwheels.binary.elf import Binary
from cuwheels.diagnose.findings import Finding
from cuwheels.plan import Plan
from cuwheels.spec.archs import Arch
from cuwheels.verify.subject import Subject

_DIALECT_FIX = "Check that the recipe passes the targets in the way that the package reads them."
_LOG_FIX = "Find in the log why it was not built."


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
    if subject.is_beside:
        return
    yield from _check_presence(subject, plan)
    with_code = [binary for binary in subject.binaries if binary.has_device_code]
    if plan.targets and not with_code:
        yield Finding("no-kernel-image", f"{subject.name} holds no CUDA code.", _DIALECT_FIX)
    elif plan.recipe.cuda.kernels in ("grouped", "fixed"):
        yield from _check_groups(subject.name, with_code, plan)
    for binary in with_code:
        where = f"{subject.name}: {binary.path}"
        if (expected := _expected(binary, plan)) is not None:
            yield from _compare(where, expected, _code_names(binary.cubins, binary.ptx))


def _check_presence(subject: Subject, plan: Plan) -> Iterator[Finding]:
    rules = plan.recipe.wheel
    for pattern in rules.contents:
        if not any(fnmatchcase(name, pattern) for name in subject.files):
            yield Finding("contents", f"{subject.name} has no {pattern}.", _LOG_FIX)
    for pattern in (*rules.targets, *rules.for_every_gpu):
        if not any(fnmatchcase(binary.path, pattern) for binary in subject.binaries):
            message = f"{subject.name} has no binary that matches {pattern}."
            yield Finding("no-kernel-image", message, _LOG_FIX)


def _expected(binary: Binary, plan: Plan) -> set[str] | None:
    """Exactly the code that the binary must hold, where the recipe says so."""
    for pattern, targets in plan.recipe.wheel.targets.items():
        if fnmatchcase(binary.path, pattern):
            return _code_names(targets, [target for target in targets if target.ptx])
    is_exact = plan.recipe.cuda.kernels in ("planned", "none")
    return _code_names(plan.cubins, plan.ptx) if is_exact else None


def _compare(where: str, expected: set[str], found: set[str]) -> Iterator[Finding]:
    if missing := expected - found:
        message = f"{where} lacks {', '.join(sorted(missing))}."
        yield Finding("no-kernel-image", message, _DIALECT_FIX)
    if surplus := found - expected:
        message = f"{where} holds {', '.join(sorted(surplus))}, which was not planned."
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
        by_ptx = {str(gpu): found.driver for gpu, found in routes.items() if found.route == "ptx"}
        if lacking and any(fnmatchcase(binary.path, p) for p in plan.recipe.wheel.for_every_gpu):
            message = f"{where} has no cubin that runs on {', '.join(lacking)}."
            yield Finding("no-kernel-image", message, _DIALECT_FIX)
        elif by_ptx:
            driver = next(iter(by_ptx.values())) or "as new as the toolkit"
            message = (
                f"{where} serves {', '.join(by_ptx)} only by PTX, with driver {driver} or newer."
            )
            yield Finding("ptx-too-new", message, "Tell the wheel's users.", "warning")
        # Code that comes with PTX is the route to later GPUs, so it may be older than any planned.
        majors = {target.major for target in (*plan.targets, *binary.ptx)}
        surplus = _code_names([cubin for cubin in binary.cubins if cubin.major not in majors], [])
        yield from _compare(where, set(), surplus)


def _code_names(cubins: Iterable[Arch], ptx: Iterable[Arch]) -> set[str]:
    return {target.sm for target in cubins} | {target.compute for target in ptx}
