"""The version of each of a project's packages: from its lock, or else by resolving it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import Unresolvable
from cuwheels.fetch import pypi
from cuwheels.fetch.http import released_versions
from cuwheels.model.base import as_version
from cuwheels.model.facts import cuda_in_name
from cuwheels.model.lock import TorchSource
from cuwheels.model.platforms import Platform
from cuwheels.user.project.files import LockedPackage, Project, applies

# So that a wheel for a later glibc is not taken for a missing one.
LATEST_GLIBC = "2.39"


@dataclass(frozen=True)
class Dependency:
    """A package that the project installs. Only one with no wheel may lack a version."""

    name: str
    version: Version | None
    has_wheels: bool
    allowed: SpecifierSet
    is_from_index: bool = True


def without_stale_lock(project: Project, python: str, platform: Platform, ctx: Context) -> Project:
    """After a move to another torch, uv cannot lock again until our new wheels exist."""
    asked = (r for r in project.requirements if applies(r.marker, python, platform))
    unmet = next((r for r in asked if _is_locked_otherwise(r, project)), None)
    if unmet:
        ctx.events.warning(f"{project.file} is ignored, since it does not meet {unmet}.")
        return replace(project, locked=[], file=project.listing or project.file)
    return project


def dependencies_of(
    project: Project, buildable: Collection[str], python: str, platform: Platform, ctx: Context
) -> dict[str, Dependency]:
    asked = [r for r in project.requirements if applies(r.marker, python, platform)]
    locked = _locked_for(project, python, platform)
    from_lock = {
        name: Dependency(name, each.version, each.has_wheels, SpecifierSet(), each.is_from_index)
        for name, each in locked.items()
    }
    # A lock often lacks just the package that could not be built.
    if locked and all(canonicalize_name(r.name) in locked for r in asked):
        return from_lock
    limits = [r for r in project.constraints if applies(r.marker, python, platform)]
    held = (name for name in locked if name == "torch" or name in buildable)
    asked += [
        Requirement(f"{name}=={locked[name].version}")
        for name in held
        if locked[name].is_from_index
    ]
    return _resolved(asked, limits, project, buildable, python, platform, ctx) | from_lock


def _is_locked_otherwise(requirement: Requirement, project: Project) -> bool:
    versions = [e.version for e in project.locked if e.name == canonicalize_name(requirement.name)]
    return bool(versions) and not any(requirement.specifier.filter(versions, prereleases=True))


def _locked_for(project: Project, python: str, platform: Platform) -> dict[str, LockedPackage]:
    """Where extras choose between builds of torch, the newest for CUDA wins."""
    here = [
        each
        for each in project.locked
        if not each.markers or any(applies(marker, python, platform) for marker in each.markers)
    ]
    return {e.name: e for e in sorted(here, key=lambda e: (e.version.local != "cpu", e.version))}


def _resolved(
    asked: list[Requirement],
    limits: list[Requirement],
    project: Project,
    buildable: Collection[str],
    python: str,
    platform: Platform,
    ctx: Context,
) -> dict[str, Dependency]:
    """Resolve with wheels alone, since even an sdist's metadata may need torch and nvcc."""
    ctx.require_network(f"What {project.file} lists")
    ctx.events.stage(f"resolve {project.file.name}")
    unresolved: dict[str, Dependency] = {}

    def allowed(name: str) -> SpecifierSet:
        specifiers = (r.specifier for r in (*asked, *limits) if canonicalize_name(r.name) == name)
        return SpecifierSet(",".join(map(str, specifiers)))

    for requirement in asked:
        name = canonicalize_name(requirement.name)
        if requirement.url and name != "torch":
            unresolved[name] = Dependency(name, None, False, allowed(name), is_from_index=False)
    for name in {canonicalize_name(r.name) for r in (*asked, *limits)} & {*buildable} - {
        *unresolved
    }:
        is_asked = any(canonicalize_name(r.name) == name for r in asked)
        if (is_asked or "+" in str(allowed(name))) and not _has_wheel(name, allowed(name)):
            unresolved[name] = Dependency(name, None, False, allowed(name))
    while True:
        lines = [str(r) for r in asked if canonicalize_name(r.name) not in unresolved]
        if unresolved and "torch" not in map(_name, lines):
            lines.append("torch")  # an extension that was set aside will need it
        try:
            packages = pypi.pylock_packages(
                lines,
                python,
                platform,
                ctx,
                torch=TorchSource(index=project.torch_index),
                glibc=LATEST_GLIBC,
                without=unresolved,
                limits=[str(r) for r in limits if canonicalize_name(r.name) not in unresolved],
            )
        except Unresolvable as error:
            lacking = re.findall(
                r"Wheels are required for `([^`]+)`", " ".join(error.message.split())
            )
            if not set(lacking) - set(unresolved):
                raise Unresolvable(
                    error.message, f"Check the versions in {project.file}."
                ) from None
            unresolved |= {name: Dependency(name, None, False, allowed(name)) for name in lacking}
        else:
            return unresolved | {
                p["name"]: Dependency(p["name"], Version(p["version"]), True, allowed(p["name"]))
                for p in packages
            }


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _has_wheel(name: str, allowed: SpecifierSet) -> bool:
    """On the usual index, or by its tag on one of PyTorch's."""
    if "+" in str(allowed) and "+torch" not in str(allowed) and cuda_in_name(str(allowed)):
        return True
    return any(allowed.filter(filter(None, map(as_version, released_versions(name, "wheel")))))
