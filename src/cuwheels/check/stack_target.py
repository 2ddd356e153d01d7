"""A stack's locked environment, as the checks see it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from auditwheel.policy import Policy
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.check.distribution import Distribution, read_wheel
from cuwheels.check.loader import Library, SystemLibraries, library_at
from cuwheels.check.target_env import TargetEnv, is_met
from cuwheels.context import Context
from cuwheels.envs.emulation import real_interpreter
from cuwheels.envs.runners.runner import Runner
from cuwheels.envs.runners.workspace import python_workspace, site_packages
from cuwheels.envs.toolchain import (
    Installer,
    driver_stub,
    install_system_libraries,
    loaded_by_torch,
)
from cuwheels.errors import Unresolvable
from cuwheels.fetch import pypi
from cuwheels.model.components import STUBS
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.findings import Code, Finding
from cuwheels.model.lock import LATER_GLIBC, LockedPython, Locks
from cuwheels.model.platforms import Platform
from cuwheels.wheel.manylinux import allows, claimed_policy, manylinux_policies


@dataclass(frozen=True, eq=False, kw_only=True)
class StackTarget(TargetEnv):
    """What a user of the stack has, on the oldest system that a wheel's tags allow."""

    platform: Platform
    system: Path
    """The prefix that holds the stack's sysroot and C++ runtime."""
    problems: Sequence[Finding] = ()
    """What came up while the dependencies of the added packages were resolved."""

    def system_for(self, dist: Distribution) -> SystemLibraries:
        return _manylinux_system(dist, self.system, self.platform)


def stack_target(
    wheels: Sequence[Distribution],
    locks: Sequence[Locks],
    runner: Runner,
    work: Path,
    log: Path,
    ctx: Context,
    needs: Mapping[str, Path | None] = {},
) -> StackTarget:
    """Install the stack's torch and the wheels' dependencies, but not the wheels.

    `needs` are dependencies that no index has a wheel of, with ours where there is one.
    """
    wheels = [*wheels, *(read_wheel(path) for path in needs.values() if path)]
    base = locks[0].base
    toolchain = locks[0].toolchain
    locked = base.plus(package for each in locks for package in each.recipe.pypi.get("check", ()))
    locked, problems = _with_dependencies(wheels, needs, locked, ctx)
    prefix = Installer(ctx, runner.container_path).python(locked)
    # Users have the policy's libraries and the packages', but not those of our conda Python.
    python = library_at(real_interpreter(prefix))
    toolkits = (each.toolkit for each in locks if _needs_driver(each))
    return StackTarget(
        ctx=ctx,
        machine=base.platform.machine,
        python=base.python,
        site_packages=site_packages(prefix, base.python),
        packages=locked.versions,
        interpreter=python and replace(python, binary=replace(python.binary, rpath=())),
        loaded=[path for path in loaded_by_torch(prefix) if "site-packages" in path.parts],
        added=wheels,
        workspace=python_workspace(runner, work, prefix, log),
        driver_stub=next((driver_stub(toolkit, ctx) for toolkit in toolkits), None),
        platform=base.platform,
        system=install_system_libraries(toolchain, ctx),
        problems=problems,
    )


def _needs_driver(locks: Locks) -> bool:
    """Whether the recipe links the driver, and so cannot be imported without a stub of it."""
    specs = locks.recipe.request.get("cuda-conda", ())
    return any(spec.startswith(STUBS["driver"]) for spec in specs)


def _with_dependencies(
    wheels: Sequence[Distribution], needs: Iterable[str], locked: LockedPython, ctx: Context
) -> tuple[LockedPython, list[Finding]]:
    """Add what the wheels require. The index is asked only if `locked` lacks something."""
    present = locked.versions
    ours = {*needs, *(wheel.name for wheel in wheels)}
    requirements = []
    has_all = True
    for wheel in wheels:
        for requirement in wheel.requirements_on(locked.python, locked.platform.machine):
            name = canonicalize_name(requirement.name)
            if name not in ours and not (name in present and comes_with_torch(name)):
                requirements.append(str(requirement))
                has_all &= is_met(requirement, present.get(name))
                has_all &= _has_locked_extras(wheel, requirement)
    if has_all:
        return locked, []
    return _resolve(requirements, ours, locked, ctx)


def _resolve(
    requirements: list[str], without: set[str], locked: LockedPython, ctx: Context
) -> tuple[LockedPython, list[Finding]]:
    def attempt(base: LockedPython) -> LockedPython:
        keep = [package for package in base.packages if comes_with_torch(package.name)]
        wanted = [*base.torch_requirement, *requirements]
        return base.plus(
            pypi.resolve(
                wanted,
                base.python,
                base.platform,
                ctx,
                keep,
                base.torch_source,
                base.glibc,
                without,
            )
        )

    with suppress(Unresolvable):
        return attempt(locked), []
    try:
        resolved = attempt(replace(locked, glibc=LATER_GLIBC))
    except Unresolvable as error:
        fix = "Loosen the requirements that conflict, or leave one of the wheels out."
        return locked, [Finding(Code.VERSION_CONFLICT, error.message, fix)]
    message = f"A dependency has no wheel for glibc {locked.glibc}; {LATER_GLIBC} serves them all."
    return resolved, [Finding(Code.GLIBC, message, "Tell the wheel's users.", "warning")]


def _has_locked_extras(wheel: Distribution, requirement: Requirement) -> bool:
    plan = wheel.plan
    name = canonicalize_name(requirement.name)
    if plan:
        locked = [*plan.recipe.check.requires, *plan.added_requirements]
    else:
        locked = []
    asked = map(Requirement, locked)
    extras = {extra for r in asked if canonicalize_name(r.name) == name for extra in r.extras}
    return requirement.extras <= extras


def _manylinux_system(dist: Distribution, prefix: Path, platform: Platform) -> SystemLibraries:
    policy = (
        claimed_policy(dist.tags, platform.machine) or manylinux_policies(platform.machine).lowest
    )
    places = prefix / platform.triplet / "sysroot/lib64", prefix / "lib"

    def is_promised(name: str) -> bool:
        return name in policy.whitelist or name.startswith("ld-linux")

    @cache
    def find(name: str) -> list[Library]:
        if is_promised(name):
            paths = [place / name for place in places]
        else:
            paths = []
        return list(_as_old_as(policy, paths))[:1]

    return SystemLibraries(find, promised=is_promised)


def _as_old_as(policy: Policy, paths: list[Path]) -> Iterator[Library]:
    """Load system libraries, hiding the symbols that the policy's oldest system lacks."""
    for library in filter(None, map(library_at, paths)):
        binary = library.binary
        too_new = {
            name
            for name, versions in binary.exports.items()
            if not any(allows(policy, version or "") for version in versions)
        }
        # A system library's own dependencies are taken for granted.
        yield Library(
            library.path, replace(binary, hidden=binary.hidden | too_new, imports={}, rpath=())
        )
