"""The wheels' requirements can be met together, with the stack's torch left in place."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding
from cuwheels.errors import Unresolvable
from cuwheels.inputs import pypi
from cuwheels.spec.lock import PypiPackage
from cuwheels.verify.subject import Subject

Packages = tuple[PypiPackage, ...]


def resolve_together(
    subjects: Sequence[Subject], locked: Packages, python: str, cache: Cache
) -> tuple[Packages, list[Finding]]:
    """The environment that the wheels need. The index is asked only for what `locked` lacks."""
    findings = []
    ours: dict[str, str] = {}
    for subject in subjects:
        if subject.name in ours:
            message = f"Two of the wheels are {subject.name}, so they cannot be installed together."
            findings.append(Finding("version-conflict", message, "Verify them one at a time."))
        ours[subject.name] = subject.version
    present = {package.name: package.version for package in locked} | ours
    open_requirements, unmet = [], False
    for subject, requirement in ((s, r) for s in subjects for r in _active(s, python)):
        name = canonicalize_name(requirement.name)
        met = name in present and requirement.specifier.contains(present[name], prereleases=True)
        if name not in ours and not _comes_with_torch(name, present):
            open_requirements.append(str(requirement))
            unmet = unmet or not met or bool(requirement.extras)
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
    keep = [package for package in locked if _comes_with_torch(package.name, present)]
    try:
        torch = f"torch=={next(p.version for p in locked if p.name == 'torch')}"
        resolved = pypi.resolve([torch, *open_requirements], python, cache, keep)
    except Unresolvable as error:
        fix = "Loosen the requirements that conflict, or leave one of the wheels out."
        return locked, [*findings, Finding("version-conflict", error.message, fix)]
    return tuple(({p.name: p for p in locked} | {p.name: p for p in resolved}).values()), findings


def _comes_with_torch(name: str, present: dict[str, str]) -> bool:
    """torch pins these exactly, so another version of one means another torch."""
    pinned = name in ("torch", "triton", "cuda-toolkit") or name.startswith("nvidia-")
    return pinned and name in present


def _active(subject: Subject, python: str) -> list[Requirement]:
    environment = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    return [r for r in subject.requirements if not r.marker or r.marker.evaluate(environment)]
