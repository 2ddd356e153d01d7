"""Where packages have to work: a stack's locked environment, or a user's own."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from auditwheel.policy import Policy
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.checks.distribution import Distribution
from cuwheels.checks.loader import Library, Loader, SystemLibraries, library_at
from cuwheels.context import Context
from cuwheels.emulation import real_interpreter
from cuwheels.errors import BadInput, Unresolvable
from cuwheels.fetch import pypi
from cuwheels.findings import Code, Finding
from cuwheels.machine import Hardware
from cuwheels.model.base import as_version
from cuwheels.model.components import STUBS
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.lock import LATER_GLIBC, LockedPython, Locks
from cuwheels.platforms import DEFAULT_PLATFORM, Platform, tags_for_machine
from cuwheels.remedies import Setup, refit
from cuwheels.runners.runner import Runner
from cuwheels.runners.workspace import Workspace, python_workspace, site_packages
from cuwheels.toolchain import Installer, driver_stub, install_system_libraries, loaded_by_torch
from cuwheels.userenv.environment import ImportedTorch, ImportResult, Probe, UserEnv, output_of
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.manylinux import allows, claimed_policy, manylinux_policies, suits_python


@dataclass(frozen=True, eq=False)
class TargetEnv:
    ctx: Context
    machine: str
    python: str
    site_packages: Path
    packages: dict[str, str]
    """The version of each that it has before `added`."""
    interpreter: Library | None
    loaded: list[Path]
    """The libraries that `import torch` loads."""
    system_for: Callable[[Distribution], SystemLibraries]
    added: Sequence[Distribution] = ()
    """The packages under test, which count as installed together."""
    workspace: Workspace | None = None
    """Where their smoke tests run. Without one, nothing of a wheel is run."""
    driver_stub: Path | None = None
    problems: Sequence[Finding] = ()
    """What came up while their dependencies were resolved."""
    # The rest is known only of a user's own environment.
    user: UserEnv | None = None
    torch: ImportedTorch | None = None
    hardware: Hardware = field(default_factory=Hardware)
    imports: dict[str, ImportResult] = field(default_factory=dict)
    spare_libraries: dict[Path, Binary] = field(default_factory=dict)
    """Those of dependencies that it lacks, at the paths where they would be installed."""

    @property
    def versions(self) -> dict[str, str]:
        return self.packages | {each.name: each.version for each in self.added}

    @cached_property
    def added_libraries(self) -> dict[Path, Binary]:
        placed = (each.placed_in(self.site_packages) for each in self.added)
        return self.spare_libraries | {path: b for files in placed for path, b in files.items()}

    @cached_property
    def libraries(self) -> dict[str, Path]:
        """Every library in site-packages, by its file name."""
        paths = [*sorted(self.site_packages.rglob("*.so*")), *self.added_libraries]
        return {path.name: path for path in paths}

    @property
    def is_emulated(self) -> bool:
        return self.user is None and self.machine != DEFAULT_PLATFORM.machine

    def loader_for(self, dist: Distribution) -> Loader:
        return Loader(self.interpreter, self.loaded, self.system_for(dist), self.added_libraries)

    def is_gate(self, dist: Distribution) -> bool:
        """Whether we vouch for the package. Otherwise it is a stranger's, and only diagnosed."""
        return self.user is None or dist.plan is not None

    def rebuild(self, dist: Distribution) -> str:
        """The advice for a package that does not fit."""
        if self.is_gate(dist):
            name = dist.plan.name if dist.plan else dist.name
            return f"Build it again with `cuwheels build {name}`."
        # The same version may well have a wheel for this Python.
        suits = dist.is_installed or suits_python(
            tags_for_machine(dist.tags, self.machine), self.python
        )
        return refit(dist.name, dist.version if suits else None, self.setup)

    @property
    def setup(self) -> Setup:
        """What advice needs to know of a user's environment."""
        assert self.user
        torch, listed = None, self.user.packages.get("torch", "")
        with suppress(BadInput):
            torch = self.user.torch()
        return Setup(
            listed if as_version(listed) else (torch.version if torch else None),
            torch.cuda if torch else None,
            self.python,
            self.hardware.gpus,
            self.hardware.branch,
            executable=str(self.user.executable),
            is_elsewhere=self.hardware.is_described,
            lacks_cuda_torch=not (torch and torch.cuda),
        )


def locked_env(
    wheels: Sequence[Distribution],
    locks: Sequence[Locks],
    runner: Runner,
    work: Path,
    log: Path,
    ctx: Context,
) -> TargetEnv:
    """Install what a user of the stack has. The sysroot serves as their system."""
    base, toolchain = locks[0].base, locks[0].toolchain
    locked = base.plus(package for each in locks for package in each.recipe.pypi.get("check", ()))
    locked, problems = _with_dependencies(wheels, locked, ctx)
    prefix = Installer(ctx, runner.container_path).python(locked)
    system = install_system_libraries(toolchain, ctx)
    # Users have the policy's libraries and the packages', but not those of our conda Python.
    python = library_at(real_interpreter(prefix))
    with_stub = (each.toolkit for each in locks if _needs_driver(each))
    return TargetEnv(
        ctx,
        base.platform.machine,
        base.python,
        site_packages(prefix, base.python),
        locked.versions,
        interpreter=python and replace(python, binary=replace(python.binary, rpath=())),
        loaded=[path for path in loaded_by_torch(prefix) if "site-packages" in path.parts],
        system_for=lambda dist: _manylinux_system(dist, system, base.platform),
        added=wheels,
        workspace=python_workspace(runner, work, prefix, log),
        driver_stub=next((driver_stub(toolkit, ctx) for toolkit in with_stub), None),
        problems=problems,
    )


def user_env(user: UserEnv, probe: Probe, hardware: Hardware, ctx: Context) -> TargetEnv:
    """The user's own environment, on this machine's system."""
    system = _this_system(user.machine)
    return TargetEnv(
        ctx,
        user.machine,
        user.python,
        user.site_packages,
        user.packages,
        interpreter=library_at(user.executable.resolve()),
        loaded=probe.loaded,
        system_for=lambda dist: system,
        user=user,
        torch=probe.torch,
        hardware=hardware,
    )


def is_met(requirement: Requirement, version: str | None) -> bool:
    return bool(version and as_version(version) and requirement.specifier.contains(version, True))


def _needs_driver(locks: Locks) -> bool:
    """Whether the recipe links the driver, and so cannot be imported without a stub of it."""
    specs = locks.recipe.request.get("cuda-conda", ())
    return any(spec.startswith(STUBS["driver"]) for spec in specs)


def _with_dependencies(
    wheels: Sequence[Distribution], locked: LockedPython, ctx: Context
) -> tuple[LockedPython, list[Finding]]:
    """Add what the wheels require. The index is asked only if `locked` lacks something."""
    present, ours = locked.versions, {wheel.name for wheel in wheels}
    requirements, has_all = [], True
    for wheel in wheels:
        for requirement in wheel.requirements_on(locked.python, locked.platform.machine):
            name = canonicalize_name(requirement.name)
            if name not in ours and not (name in present and comes_with_torch(name)):
                requirements.append(str(requirement))
                has_all &= is_met(requirement, present.get(name))
                has_all &= _has_locked_extras(wheel, requirement)
    return (locked, []) if has_all else _resolve(requirements, locked, ctx)


def _resolve(
    requirements: list[str], locked: LockedPython, ctx: Context
) -> tuple[LockedPython, list[Finding]]:
    def attempt(base: LockedPython) -> LockedPython:
        keep = [package for package in base.packages if comes_with_torch(package.name)]
        wanted = [*base.torch_requirement, *requirements]
        return base.plus(
            pypi.resolve(
                wanted, base.python, base.platform, ctx, keep, base.torch_source, base.glibc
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
    plan, name = wheel.plan, canonicalize_name(requirement.name)
    asked = map(
        Requirement, (*plan.recipe.check.requires, *plan.added_requirements) if plan else ()
    )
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
        paths = [place / name for place in places] if is_promised(name) else []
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
        # Its own needs are the system's business.
        yield Library(
            library.path, replace(binary, hidden=binary.hidden | too_new, imports={}, rpath=())
        )


def _this_system(machine: str) -> SystemLibraries:
    multiarch = f"{machine}-linux-gnu"
    usual = f"/usr/lib/{multiarch}", f"/lib/{multiarch}", "/usr/lib64", "/usr/lib"

    def find(name: str) -> Iterator[Library]:
        paths = [*_ld_so_cache().get(name, []), *(Path(place, name) for place in usual)]
        return filter(None, map(library_at, paths))

    return SystemLibraries(find, os.environ.get("LD_LIBRARY_PATH", "").split(":"))


@cache
def _ld_so_cache() -> dict[str, list[Path]]:
    paths = defaultdict(list)
    if ldconfig := shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}"):
        listed = output_of(ldconfig, "-p")
        for name, path in re.findall(r"^\s+(\S+) .* => (.+)$", listed, re.MULTILINE):
            paths[name].append(Path(path))
    return paths
