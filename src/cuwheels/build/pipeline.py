"""The one pipeline that every build goes through: prepare, compile, finish and check."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuwheels.build.compile import compile_settings, probe_toolchain, run_package_build
from cuwheels.build.failure import diagnosing
from cuwheels.build.finish import Additions, finish_wheels
from cuwheels.build.forecast import remember_steps
from cuwheels.build.options import BuildOptions, Mode
from cuwheels.build.pack import STORE_VARIABLE
from cuwheels.build.prepare import build_workspace, check_disk, check_memory, with_users_paths
from cuwheels.build.record import make_record, torch_of
from cuwheels.build.vendored import VendoredCode, read_vendored
from cuwheels.check.checker import check
from cuwheels.check.distribution import Distribution, read_wheel
from cuwheels.check.stack_target import stack_target
from cuwheels.compiler.cluster import connect_cluster
from cuwheels.compiler.layer import compile_layer
from cuwheels.compiler.server import SourceFile, StepStats
from cuwheels.compiler.serving import NO_SERVICES, Services
from cuwheels.context import Context
from cuwheels.envs.runners.choose import start_runner
from cuwheels.envs.runners.runner import Runner
from cuwheels.envs.runners.workspace import Workspace, site_packages
from cuwheels.errors import BuildFailed, CheckFailed, DiskFull
from cuwheels.fetch.sources import fetch_source
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.findings import CheckReport, Finding
from cuwheels.plan.resolve import Build


@dataclass(frozen=True)
class PartialBuild:
    """For a build that compiles only some files. The others become empty objects."""

    should_compile: Callable[[SourceFile], bool]
    excuses: Callable[[BuildFailed, StepStats], bool]
    """Says whether a failure of the build is only due to the files that were left out."""
    kernel_files: int | None = None
    """How many CUDA files are compiled, if that is known."""
    skipped_checks: Callable[[], Mapping[str, Finding]] = dict
    """Names the checks that cannot be made, each with its reason. It is asked after compiling."""


@dataclass
class PipelineResult:
    """What the pipeline has made so far. The files exist only inside its block."""

    runner: Runner
    stats: StepStats
    wheels: list[Path] = field(default_factory=list)
    """The finished wheels, the main one first."""
    dists: list[Distribution] = field(default_factory=list)
    checked: CheckReport = field(default_factory=CheckReport)


@contextmanager
def pipeline(
    build: Build,
    options: BuildOptions,
    ctx: Context,
    services: Services = NO_SERVICES,
    files: PartialBuild | None = None,
) -> Iterator[PipelineResult]:
    """Run the stages that `options.mode` asks for, and yield what they made."""
    runner = choose_runner(build, options, ctx, services)
    with open_workspace(build, runner, options, ctx) as workspace:
        vendored = read_vendored(build, workspace, ctx) if options.mode.checks else []
        raw_wheels, stats = _compile(build, workspace, options, ctx, services, files)
        result = PipelineResult(runner, stats)
        if options.mode.finishes:
            result.wheels = _finish(raw_wheels, build, vendored, workspace, options.mode, ctx)
        if options.mode.checks:
            ctx.events.stage("verify")
            skipped = files.skipped_checks() if files else {}
            result.dists = [read_wheel(path, build.plan) for path in result.wheels]
            result.checked = _check(result.dists, build, workspace, skipped, ctx)
        yield result


def choose_runner(
    build: Build, options: BuildOptions, ctx: Context, services: Services = NO_SERVICES
) -> Runner:
    """Start a runner, unless this machine cannot give the build that was asked for."""
    check_disk(build.plan, ctx.cache)
    # Under a shared scheduler, the memory that other builds use now is free again later.
    if not (options.cluster or services.scheduler):
        check_memory(build.plan, ctx.events)
    runner = start_runner(options.runner, build.locks, ctx)
    if runner.has_fixed_paths:
        return runner
    if options.reproducible_only:
        raise BuildFailed(
            "Only the host runner starts here, and its wheels are not reproducible.",
            "Use a machine with Docker, Podman or user namespaces, or the build image.",
        )
    ctx.events.warning(
        "The build is not isolated, and the wheel is not promised to be reproducible."
    )
    return runner


@contextmanager
def open_workspace(
    build: Build, runner: Runner, options: BuildOptions, ctx: Context
) -> Iterator[Workspace]:
    """Yield the build's workspace. A failure in it gets its cause, with the user's own paths."""
    with build_workspace(build, runner, ctx) as workspace:
        try:
            with diagnosing():
                yield workspace
        except (BuildFailed, CheckFailed) as failure:
            failure.message = with_users_paths(build.plan, workspace, failure.message)
            failure.args = (failure.message,)
            if build.plan.recipe_file.is_draft:
                failure.fix += f"\nThe recipe is only a draft. Edit {build.plan.recipe_file.path}"
            if options.on_failure:
                options.on_failure(workspace, failure)
            raise


def _compile(
    build: Build,
    workspace: Workspace,
    options: BuildOptions,
    ctx: Context,
    services: Services,
    files: PartialBuild | None,
) -> tuple[list[Path], StepStats]:
    """Run the package's own build behind the cache. Return its wheels, and what the steps cost."""
    plan = build.plan
    mode = options.mode
    settings = compile_settings(plan, mode.has_kernels)
    settings = replace(settings, use_cache=options.use_cache)
    if files:
        settings = replace(settings, should_compile=files.should_compile)
    with ExitStack() as stack:
        if not mode.has_kernels:
            services = Services(services.scheduler)
        elif options.cluster:
            connecting = connect_cluster(options.cluster, build.locks.toolchain, ctx.events)
            services = replace(services, cluster=stack.enter_context(connecting))
        workspace, server = stack.enter_context(compile_layer(settings, workspace, ctx, services))
        if mode.probes:
            ctx.events.stage("probe toolchain")
            probe_toolchain(plan, workspace)
        stats = StepStats()
        server.stats = stats
        if mode.has_kernels:
            stats.journal = workspace.log.with_suffix(".runs.jsonl")
            stack.callback(remember_steps, plan, stats.runs, ctx)
        ctx.events.stage("compile")
        if files:
            kernel_files = files.kernel_files
        else:
            kernel_files = plan.recipe.cost.kernel_files
        try:
            with diagnosing():
                return run_package_build(plan, workspace, server, ctx.events, kernel_files), stats
        except BuildFailed as failure:
            if files and not isinstance(failure, DiskFull) and files.excuses(failure, stats):
                return [], stats
            raise


def _finish(
    raw_wheels: list[Path],
    build: Build,
    vendored: list[VendoredCode],
    workspace: Workspace,
    mode: Mode,
    ctx: Context,
) -> list[Path]:
    ctx.events.stage("finish")
    torch = torch_of(build, site_packages(workspace.target.host, build.plan.python))
    additions = Additions(make_record(build, torch), build.locks.base.torch, vendored)
    workspace = workspace.with_dir("work", _new_sibling(workspace, "finish"), writable=True)
    if not mode.checks:  # such a wheel is never kept, so compressing it would only cost time
        workspace = workspace.with_env({STORE_VARIABLE: "1"})
    return finish_wheels(raw_wheels, build.plan, additions, workspace)


def _check(
    dists: list[Distribution],
    build: Build,
    workspace: Workspace,
    skipped: Mapping[str, Finding],
    ctx: Context,
) -> CheckReport:
    plan = build.plan
    directory = _new_sibling(workspace, "verify")
    target = stack_target(
        dists, [build.locks], workspace.runner, directory, workspace.log, ctx, build.needs
    )
    runs_command = bool(plan.recipe.check.command) and not skipped
    if runs_command:
        source = fetch_source(plan.recipe.project, build.pin, ctx)
        unpack_source(source, plan.patches, directory / "project", plan.pin.subdirectory)
    return check(dists, target, skipped, runs_command)


def _new_sibling(workspace: Workspace, name: str) -> Path:
    """Make a directory beside the build's own, where no link that it left can redirect a write."""
    path = workspace.host_path("work").parent / name
    path.mkdir()
    return path
