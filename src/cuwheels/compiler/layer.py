"""Putting a workspace's compilers behind the cache and the scheduler."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from cuwheels.compiler import wrapper
from cuwheels.compiler.cluster import Cluster
from cuwheels.compiler.costs import Costs
from cuwheels.compiler.remote.packs import COSTS_PREFIX
from cuwheels.compiler.remote.store import RemoteCache
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.server import SourceFile, StepServer
from cuwheels.compiler.step_cache import STEP_KINDS, StepCache
from cuwheels.compiler.wrapper.protocol import WrapperConfig
from cuwheels.context import Context
from cuwheels.envs.runners.guard import if_killed
from cuwheels.envs.runners.runner import FIXED_ROOT
from cuwheels.envs.runners.workspace import Workspace, site_packages
from cuwheels.envs.toolchain import gcc_digest, tool_digests
from cuwheels.model.platforms import HOST_PLATFORM, Platform

# __TIMESTAMP__ would be the date of a generated file. This is the date of every unpacked source.
FIXED_TIMESTAMP = ('-D__TIMESTAMP__="Tue Jan  1 00:00:00 1980"', "-Wno-builtin-macro-redefined")
MOST_FILES_AHEAD = 64
SOCKET_NAME = "steps"


@dataclass(frozen=True)
class CompileSettings:
    """What the compile layer needs to know of one build."""

    name: str
    """What its step costs are stored under."""
    python: str
    platform: Platform
    step_memory: int
    """The bytes to reserve for a step that has never been measured."""
    shipped_costs: Path | None = None
    """A directory that may hold step costs from another machine."""
    owner: str | None = None
    """If given, the results are cached for this package alone."""
    use_cache: bool = True
    has_kernels: bool = True
    should_compile: Callable[[SourceFile], bool] | None = None
    """If given, it says which files are compiled. The others become empty objects."""
    # The rest changes the compilers' flags, as `WrapperConfig` describes.
    nvcc_flags: Sequence[str] = ()
    seeded: bool = False
    line_info: bool = False
    gencode: list[str] | None = None
    ptx_from: dict[str, str] = field(default_factory=dict)
    own_ptx: Sequence[str] = ()
    cxx_standard: int | None = None
    private_libstdcxx: bool = True


@dataclass(frozen=True)
class Services:
    """The running things that a build's steps use. Several builds may share them."""

    scheduler: Scheduler | None = None
    """Without one, the build has this machine to itself."""
    remote: RemoteCache | None = None
    cluster: Cluster | None = None


NO_SERVICES = Services()


@contextmanager
def compile_layer(
    settings: CompileSettings, workspace: Workspace, ctx: Context, services: Services = NO_SERVICES
) -> Iterator[tuple[Workspace, StepServer]]:
    """Yield the workspace with the wrappers switched on, and the server behind them."""
    remote = services.remote
    costs_name = f"{settings.name}.json"
    costs = _known_costs(costs_name, settings, ctx, remote)
    server = StepServer(
        services.scheduler or Scheduler(ctx.limits.cores, ctx.limits.memory),
        costs,
        _step_caches(settings, ctx, remote),
        _tool_digests(settings, workspace),
        services.cluster,
        settings.should_compile,
    )
    cores = ctx.limits.cores + (services.cluster.threads if services.cluster else 0)
    jobs = str(parallel_jobs(cores, costs.has_long_files))
    # A socket's path may have only 108 bytes, so it cannot live in the cache.
    with (
        tempfile.TemporaryDirectory(prefix="cuwheels-") as socket_dir,
        if_killed("rm", "-r", socket_dir),
        server.listening(Path(socket_dir, SOCKET_NAME)),
    ):
        workspace = workspace.with_dir("socket", Path(socket_dir))
        workspace = _with_wrappers(workspace, _wrapper_config(settings, workspace))
        workspace = workspace.with_env({"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs})
        try:
            yield workspace, server
        finally:
            if remote and server.stats.steps_run:
                remote.upload(COSTS_PREFIX + costs_name, costs.to_bytes, replace=True)


def parallel_jobs(cores: int, has_long_files: bool) -> int:
    """How many files the build system is to compile at once.

    With more than there are cores, a step is always ready. Where files are known to be
    long, many more let the scheduler start the longest first.
    """
    ahead = min(3 * cores, MOST_FILES_AHEAD) if has_long_files else 0
    return cores + 2 + ahead


def _known_costs(
    name: str, settings: CompileSettings, ctx: Context, remote: RemoteCache | None
) -> Costs:
    """Merge the shipped costs with those that this and other machines have measured."""
    costs_dir = ctx.cache.directory("costs")
    costs = Costs(settings.step_memory, costs_dir / name)
    for directory in filter(None, [settings.shipped_costs, costs_dir]):
        with suppress(OSError):
            costs.merge((directory / name).read_bytes())
    if remote:
        costs.merge(remote.download(COSTS_PREFIX + name) or b"")
    return costs


def _step_caches(
    settings: CompileSettings, ctx: Context, remote: RemoteCache | None
) -> dict[str, StepCache]:
    if not settings.use_cache:
        return {}
    return {
        kind: StepCache(ctx.cache.directory(kind), remote, kind, settings.owner)
        for kind in STEP_KINDS
    }


def _tool_digests(settings: CompileSettings, workspace: Workspace) -> dict[str, str]:
    digests = tool_digests(workspace.host_path("cuda"))
    digests["host"] = gcc_digest(workspace.host_path("tools"))
    if settings.has_kernels:
        return digests
    # Other keys keep a result that has no kernels from being taken for a real one.
    return {tool: f"rehearsal {digest}" for tool, digest in digests.items()}


def _wrapper_config(settings: CompileSettings, workspace: Workspace) -> WrapperConfig:
    prefix = workspace.mounts.get("prefix")
    return WrapperConfig(
        socket=str(workspace.container_path("socket") / SOCKET_NAME),
        use_cache=settings.use_cache,
        libdevice_dir=str(workspace.container_path("cuda") / "nvvm/libdevice"),
        nvcc_flags=list(settings.nvcc_flags),
        line_info=settings.line_info,
        seeded=settings.seeded,
        host_flags=[*FIXED_TIMESTAMP, *_path_maps(workspace)],
        fixed_dirs=_link_fixed_dirs(workspace, settings.python),
        gencode=settings.gencode,
        baseline_marches=list(settings.platform.baseline_marches),
        private_libstdcxx=settings.private_libstdcxx,
        ptx_from=settings.ptx_from,
        own_ptx=list(settings.own_ptx),
        library_dirs=[str(prefix.inside / "lib")] if prefix else [],
        moved_dirs=_moved_dirs(workspace),
        cxx_standard=settings.cxx_standard,
        has_kernels=settings.has_kernels,
        is_partial=settings.should_compile is not None,
    )


def _path_maps(workspace: Workspace) -> list[str]:
    """Keep the host runner's own paths out of `__FILE__`, and so out of the wheel."""
    if workspace.runner.has_fixed_paths:
        return []
    return [
        f"-ffile-prefix-map={workspace.container_path(role)}={FIXED_ROOT / role}"
        for role in ("work", "python", "tools", "cuda", "prefix", "target")
        if role in workspace.mounts
    ]


def _moved_dirs(workspace: Workspace) -> dict[str, str]:
    """In a cross build, map the Python that runs the build script to the target's own."""
    native = workspace.container_path("python")
    target = workspace.target.inside
    return {} if native == target else {str(native): str(target)}


def _link_fixed_dirs(workspace: Workspace, python: str) -> dict[str, str]:
    prefix = workspace.target.inside
    links = {
        "site-packages": site_packages(prefix, python),
        "python-include": prefix / f"include/python{python}",
    }
    for name, target in links.items():
        (workspace.host_path("work") / name).unlink(missing_ok=True)
        (workspace.host_path("work") / name).symlink_to(target)
    return {
        str(target): str(workspace.container_path("work") / name) for name, target in links.items()
    }


def _with_wrappers(workspace: Workspace, config: WrapperConfig) -> Workspace:
    """Put the wrappers' code in the work directory, and run each command under their server."""
    outside = workspace.host_path("work") / "wrapper"
    inside = workspace.container_path("work") / "wrapper"
    bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(wrapper.__file__).parent, outside / "wrapper", ignore=bytecode, dirs_exist_ok=True
    )
    (outside / "config.json").write_text(json.dumps(asdict(config)))
    (outside / "__main__.py").write_text(
        f"from wrapper.fork_server import main\nmain({str(inside)!r})\n"
    )
    if not (outside / "client").exists():
        gcc = workspace.container_path("tools") / f"bin/{HOST_PLATFORM.triplet}-gcc"
        workspace.run("The toolchain probe", gcc, "wrapper/client.c", "-o", "client", cwd="wrapper")
    return replace(workspace, launcher=(workspace.python, "-IS", inside))
