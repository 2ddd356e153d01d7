"""Each binary holds code for the planned targets: none missing, none surplus."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cuwheels.binary.elf import Binary
from cuwheels.diagnose.findings import Finding
from cuwheels.plan import Plan
from cuwheels.spec.archs import Arch
from cuwheels.verify.subject import Subject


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
    dialect_fix = "Check that the recipe passes the targets in the way that the package reads them."
    with_code = [binary for binary in subject.binaries if binary.has_device_code]
    if not with_code:
        yield Finding("no-kernel-image", f"{subject.name} holds no CUDA code.", dialect_fix)
    for pattern in plan.recipe.wheel.targets:
        if not any(fnmatchcase(binary.path, pattern) for binary in subject.binaries):
            message = f"{subject.name} has no binary that matches {pattern}."
            yield Finding("no-kernel-image", message, "Find in the log why it was not built.")
    for binary in with_code:
        expected, found = _code_names(_expected(binary, plan)), _found(binary)
        if missing := expected - found:
            message = f"{subject.name}: {binary.path} lacks {', '.join(sorted(missing))}."
            yield Finding("no-kernel-image", message, dialect_fix)
        if surplus := found - expected:
            listed = ", ".join(sorted(surplus))
            message = f"{subject.name}: {binary.path} holds {listed}, which was not planned."
            yield Finding("arch-list", message, dialect_fix)


def _expected(binary: Binary, plan: Plan) -> Iterable[Arch]:
    stated = plan.recipe.wheel.targets.items()
    return next((t for pattern, t in stated if fnmatchcase(binary.path, pattern)), plan.targets)


def _code_names(targets: Iterable[Arch]) -> set[str]:
    targets = list(targets)
    return {t.sm for t in targets} | {t.compute for t in targets if t.ptx}


def _found(binary: Binary) -> set[str]:
    return {target.sm for target in binary.cubins} | {target.compute for target in binary.ptx}
