"""Getting everything that a build needs onto this machine, and laying it out for a runner."""

import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuwheels import machine
from cuwheels.cache import Cache
from cuwheels.context import Context, Events
from cuwheels.envs.runners.choose import start_runner
from cuwheels.envs.runners.cross import for_cross_build
from cuwheels.envs.runners.runner import HostRunner, Runner, RunnerName
from cuwheels.envs.runners.user_site import fill_user_site
from cuwheels.envs.runners.workspace import Workspace, python_workspace, with_toolchain, work_dir
from cuwheels.envs.toolchain import Installer, install_cuda, install_system_libraries
from cuwheels.errors import BadInput, BuildFailed
from cuwheels.fetch.git import files_of_export
from cuwheels.fetch.sources import fetch_extra_source, fetch_source, named_ref
from cuwheels.fetch.unpack import unpack_source, untracked_files
from cuwheels.model.lock import LockedToolkit, Locks
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import StackFile
from cuwheels.plan.locker import Locker
from cuwheels.plan.needs import needed_packages, plan_need
from cuwheels.plan.plan import Plan, torch_plan
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.plan.source_lock import source_lock_path
from cuwheels.util import GIB

# The size of the smallest toolchain.
TOOLCHAIN_GIB = 7


@contextmanager
def build_workspace(build: Build, runner: Runner, ctx: Context) -> Iterator[Workspace]:
    """Yield the toolchain, with the patched source in the work directory's `src`."""
    plan = build.plan
    locks = build.locks
    ctx.events.stage("fetch source")
    archive, extras = _fetch_sources(build, ctx)
    with work_dir(plan.name, runner.has_fixed_paths, ctx) as directory:
        work = directory / "build"
        work.mkdir()
        unpack_source(archive, plan.patches, work / "src", plan.pin.subdirectory)
        for name, extra in extras.items():
            unpack_source(extra, (), work / "sources" / name)
        ctx.events.stage("install toolchain")
        installer = Installer(ctx, runner.container_path)
        tools = installer.tools(locks.toolchain)
        cuda = install_cuda(locks.toolkit, ctx)
        prefix = installer.prefix(locks.recipe)
        ctx.events.stage("install torch")
        python, target = installer.build_pythons(locks)
        workspace = python_workspace(runner, work, python, ctx.cache.new_log(plan.name))
        fill_user_site(workspace, plan.python, _repository_files(archive, work / "src", locks))
        workspace = with_toolchain(workspace, tools, cuda, prefix)
        if target:
            workspace = for_cross_build(workspace, target, plan.platform, plan.python)
        ctx.events.note(f"Log: {workspace.log}")
        with ctx.events.logging_to(workspace.log, partial(with_users_paths, plan, workspace)):
            yield workspace.with_env(plan.env_in(workspace.path_placeholders(plan.python)))


def with_users_paths(plan: Plan, workspace: Workspace, text: str) -> str:
    """Name the user's own files in place of the build's copies, if the source is a directory."""
    inside = workspace.container_path("work") / "src"
    directory = plan.source.directory
    if not directory:
        return text
    return text.replace(f"{inside}/", f"{directory}/")


def prefetch(
    plan: Plan, runner_name: RunnerName, ctx: Context, waiting: Set[str] = frozenset()
) -> None:
    """Get all that a build and its checks need, so that they can run offline with any runner."""
    ctx.events.stage(f"fetch {plan.name}")
    torch = torch_plan(plan)
    if torch:
        prefetch(torch, runner_name, ctx)
    build = resolve_plan(plan, ctx)
    for package in needed_packages(build, ctx):
        if package.name not in waiting:
            prefetch(plan_need(package, plan, ctx), runner_name, ctx, {*waiting, plan.name})
    _fetch_sources(build, ctx)
    runner = start_runner(runner_name, build.locks, ctx)
    Installer(ctx, runner.container_path).install_all(build.locks)


def install_ahead(build: Build, runner_name: RunnerName, compiles: bool, ctx: Context) -> None:
    """Download and install what the checks need, and what the build needs if it `compiles`."""
    locks = build.locks
    ctx.events.stage("prepare")
    quiet = replace(ctx, events=Events())  # the build itself names its runner
    runner = start_runner(runner_name, locks, quiet)
    installer = Installer(ctx, runner.container_path)
    if compiles:
        _fetch_sources(build, ctx)
        installer.tools(locks.toolchain)
        install_cuda(locks.toolkit, ctx)
        installer.prefix(locks.recipe)
        installer.build_pythons(locks)
    install_system_libraries(locks.toolchain, ctx)
    installer.python(locks.environment("check"))


def shell_toolchain(stack_file: StackFile, ctx: Context) -> tuple[Path, Path]:
    """Install a stack's CUDA_HOME and compilers for a user's own shell, and return both."""
    toolchain = Locker(stack_file, HOST_PLATFORM, ctx).toolchain()
    ctx.events.stage("install toolchain")
    cuda = install_cuda(LockedToolkit.of(toolchain), ctx)
    return cuda, Installer(ctx, HostRunner().container_path).compilers(toolchain)


def check_disk(plan: Plan, cache: Cache) -> None:
    """Refuse at the start a build that would fill the disk."""
    has_downloads = any(any(cache.directory(name).glob("*/*/*")) for name in ("installed", "uv"))
    needed = plan.recipe.cost.disk_gib + (0 if has_downloads else TOOLCHAIN_GIB)
    free = shutil.disk_usage(cache.directory("work")).free / GIB
    if free < needed:
        raise BuildFailed(
            f"The disk of {cache.root} has {free:.1f} GiB free, and this build needs at least "
            f"{needed:g}.",
            "Make room, as with `cuwheels cache prune --to 10G`, or move CUWHEELS_CACHE.",
        )


def check_memory(plan: Plan, events: Events) -> None:
    """Warn below the recipe's figure, and refuse below half: that figure is for its worst file."""
    free = machine.usable_memory() / GIB
    step = plan.recipe.cost.step_memory_gib
    problem = f"One compiler for {plan.name} can take {step:g} GiB, and {free:.1f} are free."
    if free < step / 2:
        raise BuildFailed(problem, "Free some memory, raise its limit, or use --cluster.")
    if free < step:
        events.warning(problem)


def _fetch_sources(build: Build, ctx: Context) -> tuple[Path, dict[str, Path]]:
    """Return the archive of the main source, and those of the others by name."""
    main = fetch_source(build.plan.recipe.project, build.pin, ctx)
    extras = {}
    for source in build.plan.recipe.source:
        locked = build.extra_sources.get(source.name)
        if locked is None:
            continue
        # A source lock may have been written by hand, or for another pattern.
        named = named_ref(source, main) if source.ref_file else locked.ref
        if named != locked.ref:
            raise BadInput(
                f"{source.name} is locked at {locked.ref}, but {source.ref_file} names "
                f"{named or 'no ref for it'}.",
                f"Delete its table from {source_lock_path(build.plan, ctx)}, and run this again.",
            )
        extras[source.name] = fetch_extra_source(source, locked, ctx)
    return main, extras


def _repository_files(archive: Path, source: Path, locks: Locks) -> list[Path] | None:
    """List what git would track, for setuptools-scm: an export has no git, unlike a checkout."""
    asks_git = any(p.name == "setuptools-scm" for p in locks.environment("build").packages)
    if not asks_git or (source / "PKG-INFO").exists():
        return None
    untracked = untracked_files(archive)
    return [path for path in files_of_export(source) if path not in untracked]
