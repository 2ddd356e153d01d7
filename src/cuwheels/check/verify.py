"""Running the checker on wheels: on their stack's locked environment, or beside a user's torch."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from cuwheels.check.checker import check
from cuwheels.check.distribution import Distribution, read_wheel
from cuwheels.check.stack_target import stack_target
from cuwheels.check.user_target import user_target
from cuwheels.context import Context
from cuwheels.envs.runners.choose import start_runner
from cuwheels.envs.runners.runner import HostRunner, RunnerName
from cuwheels.envs.runners.workspace import Workspace, python_workspace, work_dir
from cuwheels.envs.userenv.environment import UserEnv, probing
from cuwheels.fetch import pypi
from cuwheels.machine import Hardware
from cuwheels.model.findings import CheckReport, Code, Finding
from cuwheels.model.lock import Locks
from cuwheels.model.platforms import tags_for_machine
from cuwheels.model.stack import check_python_version
from cuwheels.model.tags import suits_python
from cuwheels.plan.catalog import RecipeFile
from cuwheels.plan.locker import Locker
from cuwheels.plan.origin import (
    claimed_source,
    plan_for,
    platform_of,
    read_origin,
    recipe_for,
    stack_for,
    torch_beside,
)
from cuwheels.plan.resolve import Build
from cuwheels.util import write_atomically
from cuwheels.wheel.elf import Binary, read_file


def verify_files(
    wheels: Sequence[Path],
    stack: str | None,
    python: str | None,
    recipes: Sequence[RecipeFile],
    runner_name: RunnerName,
    ctx: Context,
    foreign: Collection[Path] = (),
) -> CheckReport:
    """Check any wheels as one set, by default on the stack and Python of the first.

    The `foreign` ones were built by someone else, so no recipe says what they should hold.
    """
    origins = [read_origin(path) for path in wheels]
    platform = platform_of(origins)
    origins = [replace(origin, platform=platform) for origin in origins]
    stack_file = stack_for(origins[0], stack)
    wheels_python = next(filter(None, (origin.python for origin in origins)), None)
    python = check_python_version(python or wheels_python or stack_file.stack.pythons[0])
    torch = torch_beside(stack_file, python, origins)
    ctx.events.stage(f"verify on {stack_file.name}, Python {python}")
    locker = Locker(stack_file, platform, ctx, built_torch=torch, is_pinned=False)
    dists = []
    locks = []
    for origin in origins:
        recipe_file = None if origin.path in foreign else recipe_for(origin, recipes)
        plan = plan_for(origin, stack_file, python, recipe_file, claimed_source(origin))
        dists.append(read_wheel(origin.path, plan))
    for dist in dists:
        if dist.plan:
            locks.append(locker.locks(dist.plan.recipe_file, python))
    locks = locks or [locker.locks(None, python)]
    return verify_on_stack(dists, locks, runner_name, ctx, needs=needs_beside(dists, locks))


def needs_beside(dists: Sequence[Distribution], locks: Sequence[Locks]) -> dict[str, Path | None]:
    """Find the wheels that a build made first for these, and left in the same directory."""
    base = locks[0].base
    known = {dist.name for dist in dists} | set(base.versions)
    names: list[str] = []
    for each in locks:
        known |= {package.name for package in each.recipe.pypi.get("check", ())}
        names += each.recipe.without_wheels or ()
    for dist in dists:
        names += [each.name for each in dist.requirements_on(base.python, base.platform.machine)]
        if dist.plan:
            known.update(dist.plan.recipe.wheel_names)
            names += [Requirement(text).name for text in dist.plan.recipe.check.needs]
    needs: dict[str, Path | None] = {}
    for path in sorted(dists[0].path.parent.glob("*.whl"), key=lambda path: path.stat().st_mtime):
        with suppress(InvalidWheelFilename):
            name, _, _, tags = parse_wheel_filename(path.name)
            fits = suits_python(tags_for_machine(tags, base.platform.machine), base.python)
            if fits and name in set(map(canonicalize_name, names)) - known:
                needs[name] = path
    return needs


def verify_on_stack(
    dists: Sequence[Distribution],
    locks: Sequence[Locks],
    runner_name: RunnerName,
    ctx: Context,
    is_trusted: bool = False,
    needs: Mapping[str, Path | None] = {},
) -> CheckReport:
    """Check wheels on their stack. Without isolation, their code runs only if it is trusted."""
    runner = start_runner(runner_name, locks[0], ctx)
    skipped = {}
    if isinstance(runner, HostRunner) and runner_name != "host" and not is_trusted:
        fix = "If you trust the wheel, pass --runner host."
        for name, code in (("smoke test", Code.SMOKE_TEST), ("GPU check", Code.GPU_CHECK)):
            message = f"The {name} was not run, since no container or sandbox starts here."
            skipped[name] = Finding(code, message, fix, "unknown")
    with work_dir("verify", True, ctx) as work:
        env = stack_target(dists, locks, runner, work, ctx.cache.new_log("verify"), ctx, needs)
        return check(dists, env, skipped)


def verify_for_user(user: UserEnv, wheels: list[Path], build: Build, ctx: Context) -> CheckReport:
    """Check a build's wheels with the very torch that a user has, changing nothing there."""
    ctx.events.stage(f"verify with {user.executable}")
    dists = [read_wheel(wheel, build.plan) for wheel in wheels]
    with work_dir("verify", True, ctx) as work, probing(user) as probe:
        # The recipe's locked dependencies fill in for any that the environment lacks.
        spare = work / "dependencies"
        base = build.locks.base
        packages = build.locks.recipe.pypi["check"]
        if packages:
            pypi.install(packages, user.executable, base.platform, ctx, spare, base.torch_source)
        env = user_target(user, probe, Hardware(), ctx)
        env = replace(
            env,
            added=[*dists, *map(read_wheel, build.needed_wheels)],
            loaded=env.loaded or _torchs_libraries(user),
            spare_libraries=_lacking_libraries(spare, user.site_packages),
            workspace=_user_workspace(user, work, spare, ctx),
        )
        return check(dists, env)


def _torchs_libraries(user: UserEnv) -> list[Path]:
    """List the libraries of a torch that does not import. Their symbols may say why."""
    torch = user.torch_dir
    if not torch:
        return []
    return [*torch.glob("lib/*.so*"), *torch.parent.glob("nvidia/*/lib/*.so*")]


def _lacking_libraries(spare: Path, site_packages: Path) -> dict[Path, Binary]:
    libraries = {}
    for path in spare.rglob("*.so*"):
        place = site_packages / path.relative_to(spare)
        binary = None if place.exists() else read_file(path)
        if binary:
            libraries[place] = binary
    return libraries


def _user_workspace(user: UserEnv, work: Path, spare: Path, ctx: Context) -> Workspace:
    # A .pth file would not be read there, and PYTHONPATH would put `spare` first.
    startup = f"import sys; sys.path.append({str(spare)!r})"
    write_atomically(work / "installed/sitecustomize.py", startup.encode())
    prefix = user.executable.parents[1]
    log = ctx.cache.new_log("verify")
    workspace = python_workspace(HostRunner(), work, prefix, log)
    kept = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    return replace(workspace, interpreter=user.executable).with_env(kept)
