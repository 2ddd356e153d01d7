"""Starting a step server with the caches, the costs and the scheduler that it needs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cuwheels.compiler.costs import COSTS_PREFIX, Costs
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.server import SourceFile, StepServer
from cuwheels.compiler.step_cache import STEP_KINDS, StepCache
from cuwheels.context import Context
from cuwheels.envs.runners.guard import if_killed

if TYPE_CHECKING:  # they are slow to import, and `run` seldom needs them
    from cuwheels.compiler.cluster import Cluster
    from cuwheels.compiler.remote.store import RemoteCache

MOST_FILES_AHEAD = 64


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    name: str
    """What its step costs are stored under."""
    step_memory: int
    """The bytes to reserve for a step that has never been measured."""
    shipped_costs: Path | None = None
    """A directory that may hold step costs from another machine."""
    owner: str | None = None
    """If given, the results are cached for this package alone."""
    use_cache: bool = True
    should_compile: Callable[[SourceFile], bool] | None = None
    """If given, it says which files are compiled. The others become empty objects."""


@dataclass(frozen=True)
class Services:
    """The running things that a build's steps use. Several builds may share them."""

    scheduler: Scheduler | None = None
    """Without one, the build has this machine to itself."""
    remote: RemoteCache | None = None
    cluster: Cluster | None = None


NO_SERVICES = Services()


@contextmanager
def serving(
    settings: ServerSettings, tool_digests: dict[str, str], ctx: Context, services: Services
) -> Iterator[tuple[StepServer, Path]]:
    """Yield a server and the socket that it listens on, which is alone in its directory."""
    remote = services.remote
    costs_name = f"{settings.name}.json"
    costs = _known_costs(costs_name, settings, ctx, remote)
    server = StepServer(
        services.scheduler or Scheduler(ctx.limits.cores, ctx.limits.memory),
        costs,
        _step_caches(settings, ctx, remote),
        tool_digests,
        services.cluster,
        settings.should_compile,
    )
    # A socket's path may have only 108 bytes, so it cannot live in the cache.
    with (
        tempfile.TemporaryDirectory(prefix="cuwheels-") as socket_dir,
        if_killed("rm", "-r", socket_dir),
        server.listening(Path(socket_dir, "steps")),
    ):
        try:
            yield server, Path(socket_dir, "steps")
        finally:
            if remote and server.stats.steps_run:
                remote.upload(COSTS_PREFIX + costs_name, costs.to_bytes, replace=True)


def job_variables(server: StepServer, cores: int) -> dict[str, str]:
    """What tells a build system how many files to compile at once."""
    if server.cluster:
        cores += server.cluster.threads
    jobs = str(parallel_jobs(cores, server.costs.has_long_files))
    return {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}


def parallel_jobs(cores: int, has_long_files: bool) -> int:
    """How many files the build system is to compile at once.

    With more than there are cores, a step is always ready. Where files are known to be
    long, many more let the scheduler start the longest first.
    """
    ahead = min(3 * cores, MOST_FILES_AHEAD) if has_long_files else 0
    return cores + 2 + ahead


def _known_costs(
    name: str, settings: ServerSettings, ctx: Context, remote: RemoteCache | None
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
    settings: ServerSettings, ctx: Context, remote: RemoteCache | None
) -> dict[str, StepCache]:
    if not settings.use_cache:
        return {}
    return {
        kind: StepCache(ctx.cache.directory(kind), remote, kind, settings.owner)
        for kind in STEP_KINDS
    }
