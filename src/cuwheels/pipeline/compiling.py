"""From a source tree to upstream's own wheels, through the compile layer."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compile.cluster import connect
from cuwheels.compile.layer import ALONE, Helpers, compile_layer
from cuwheels.compile.remote import Remote, RemoteCache
from cuwheels.compile.server import StepServer
from cuwheels.compile.tally import Tally
from cuwheels.errors import BuildFailed
from cuwheels.events import Events, Progress
from cuwheels.machine import Limits
from cuwheels.plan import Plan
from cuwheels.run.site import Site
from cuwheels.spec.lock import Locks

SECONDS_FOR_UPLOADS, SECONDS_FOR_UPLOADS_WHEN_STOPPED = 900, 30
PROBE = """\
#include <string>
__global__ void fill(float *out) { out[threadIdx.x] = 1; }
std::string launch(float *out) {
    fill<<<1, 1>>>(out);
    return cudaGetErrorString(cudaGetLastError());
}
"""


@contextmanager
def helpers_for(
    locks: Locks, remote: Remote | None, address: str | None, events: Events
) -> Iterator[Helpers]:
    shared = RemoteCache(remote, events.note) if remote else None
    seconds_for_uploads = SECONDS_FOR_UPLOADS_WHEN_STOPPED
    try:
        with (
            connect(address, locks.toolchain, events.note) if address else nullcontext() as cluster
        ):
            yield Helpers(shared, cluster)
        seconds_for_uploads = SECONDS_FOR_UPLOADS
    finally:
        if shared:
            shared.close(seconds_for_uploads)


def compile_wheels(
    plan: Plan,
    site: Site,
    limits: Limits,
    cache: Cache,
    use_cache: bool,
    events: Events,
    helpers: Helpers = ALONE,
) -> tuple[list[Path], Tally]:
    with compile_layer(plan, site, limits, cache, use_cache, helpers) as (site, server):
        _run_build(plan, site, server, events)
    return sorted(site.host("work").glob("raw/*.whl")), server.tally


def compile_share(
    plan: Plan, site: Site, limits: Limits, cache: Cache, events: Events, helpers: Helpers
) -> tuple[Tally, BuildFailed | None]:
    with compile_layer(plan, site, limits, cache, True, helpers) as (site, server):
        try:
            _run_build(plan, site, server, events, files=len(helpers.share or ()))
        except BuildFailed as failure:
            return server.tally, failure
    return server.tally, None


def _run_build(
    plan: Plan, site: Site, server: StepServer, events: Events, files: int | None = None
) -> None:
    if plan.before:
        (site.host("work") / "before.py").write_bytes(plan.before)
    events.stage("probe toolchain")
    _probe(plan, site)
    server.tally = Tally(journal=site.log.with_suffix(".runs.jsonl"))
    events.stage("compile")
    what, seen = f"The build of {plan.name}", site.seen("work")

    def tick() -> None:
        events.progress(_progress(plan, server, files or plan.recipe.cost.kernel_files))

    if plan.before:
        site.run(what, site.python, seen / "before.py", tick=tick, folder="src")
    build = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    for setting in plan.recipe.build.settings:
        build.append(f"--config-setting={plan.expand(setting, site.folders(plan.python))}")
    for project in plan.recipe.build.projects:
        folder = Path("src", project)
        site.run(what, site.python, *build, "--outdir", seen / "raw", folder, tick=tick)


def _probe(plan: Plan, site: Site) -> None:
    """A wrong toolchain, target or flag shows in seconds, and not an hour into the build."""
    (site.host("work") / "probe.cu").write_text(PROBE)
    what = "The toolchain probe"
    nvcc, libraries = site.seen("cuda") / "bin/nvcc", site.seen("cuda") / "lib64"
    compile_flags = [*plan.gencode_flags, "-Xcompiler=-fPIC", "-MD", "-MF", "probe.d"]
    site.run(what, nvcc, *compile_flags, "-c", "probe.cu", "-o", "cuwheels-probe.o")
    link_flags = ["-shared", "-Wl,--no-undefined", f"-L{libraries}", "-lcudart"]
    site.run(what, site.env["CXX"], "cuwheels-probe.o", *link_flags, "-o", "probe.so")


def _progress(plan: Plan, server: StepServer, files: int | None) -> Progress:
    tally, scheduler = server.tally, server.scheduler
    done, total, seconds_left = tally.steps_run + tally.steps_cached, None, None
    if files:
        total = max(done, files * plan.steps_per_file)
        part = files / (plan.recipe.cost.kernel_files or files)
        expected = plan.cpu_minutes and plan.cpu_minutes * 60 * part
        cores = server.cluster.threads if server.cluster else 0
        seconds_left = tally.seconds_left(total, cores or scheduler.cores, expected)
    running, memory = scheduler.load()
    return Progress(
        done, total, tally.steps_cached, running, memory, scheduler.memory, seconds_left
    )
