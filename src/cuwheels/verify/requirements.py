"""The wheels' requirements can be met together, with the stack's torch left in place."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding
from cuwheels.errors import Unresolvable
from cuwheels.inputs import pypi
from cuwheels.spec.lock import LockedEnvironment
from cuwheels.verify.subject import Subject, active

LATER_GLIBC = "2.34"


def resolve_together(
    subjects: Sequence[Subject], locked: LockedEnvironment, cache: Cache
) -> tuple[LockedEnvironment, list[Finding]]:
    """The environment that the wheels need. The index is asked only for what `locked` lacks."""
    findings = []
    ours: dict[str, str] = {}
    for subject in subjects:
        if subject.name in ours:
            message = f"Two of the wheels are {subject.name}, so they cannot be installed together."
            findings.append(Finding("version-conflict", message, "Verify them one at a time."))
        ours[subject.name] = subject.version
    present = {package.name: package.version for package in locked.packages}
    for name in sorted(filter(comes_with_torch, ours.keys() & present.keys())):
        if not SpecifierSet(f"=={present[name]}").contains(ours[name], prereleases=True):
            message = f"torch {locked.torch} needs {name} {present[name]}, not {ours[name]}."
            findings.append(Finding("replaces-torch", message, f"Build {name} {present[name]}."))
    present |= ours
    open_requirements, unmet = [], False
    asked = [(s, r) for s in subjects for r in active(s.requirements, locked.python)]
    for subject, requirement in asked:
        name = canonicalize_name(requirement.name)
        met = name in present and requirement.specifier.contains(present[name], prereleases=True)
        if name not in ours and not (name in present and comes_with_torch(name)):
            open_requirements.append(str(requirement))
            unmet = unmet or not met or not _has_locked_extras(subject, requirement)
        elif not met:
            findings.append(
                Finding(
                    "version-conflict" if name in ours else "replaces-torch",
                    f"{subject.name} requires {requirement}, but this set has {present[name]}.",
                    f"Use a {subject.name} that was built for {name} {present[name]}.",
                )
            )
    if not unmet:
        return locked, findings
    resolved, further = _resolve(open_requirements, locked, cache)
    return resolved, [*findings, *further]


def _resolve(
    requirements: list[str], locked: LockedEnvironment, cache: Cache
) -> tuple[LockedEnvironment, list[Finding]]:
    def attempt(base: LockedEnvironment) -> LockedEnvironment:
        keep = [package for package in base.packages if comes_with_torch(package.name)]
        wanted = [*base.torch_requirement, *requirements]
        return base.plus(
            pypi.resolve(wanted, base.python, cache, keep, base.torch_source, base.glibc)
        )

    with suppress(Unresolvable):
        return attempt(locked), []
    try:
        resolved = attempt(replace(locked, glibc=LATER_GLIBC))
    except Unresolvable as error:
        fix = "Loosen the requirements that conflict, or leave one of the wheels out."
        return locked, [Finding("version-conflict", error.message, fix)]
    message = f"A dependency has no wheel for glibc {locked.glibc}; {LATER_GLIBC} serves them all."
    return resolved, [Finding("glibc", message, "Tell the wheel's users.", "warning")]


def comes_with_torch(name: str) -> bool:
    """torch pins these exactly, so another version of one means another torch."""
    return name in ("torch", "triton", "cuda-toolkit") or name.startswith("nvidia-")


def _has_locked_extras(subject: Subject, requirement: Requirement) -> bool:
    plan, name = subject.plan, canonicalize_name(requirement.name)
    asked = map(
        Requirement, (*plan.recipe.check.requires, *plan.added_requirements) if plan else ()
    )
    extras = {extra for r in asked if canonicalize_name(r.name) == name for extra in r.extras}
    return requirement.extras <= extras
