"""From a source tree to upstream's own wheels, through the compile layer."""

from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compile.layer import compile_layer
from cuwheels.compile.server import StepServer
from cuwheels.compile.tally import Tally
from cuwheels.events import Events, Progress
from cuwheels.machine import Limits
from cuwheels.plan import Plan
from cuwheels.run.site import Site

PROBE = """\
#include <string>
__global__ void fill(float *out) { out[threadIdx.x] = 1; }
std::string launch(float *out) {
    fill<<<1, 1>>>(out);
    return cudaGetErrorString(cudaGetLastError());
}
"""


def compile_wheels(
    plan: Plan, site: Site, limits: Limits, cache: Cache, use_cache: bool, events: Events
) -> tuple[list[Path], Tally]:
    work = site.host("work")
    if plan.before:
        (work / "before.py").write_bytes(plan.before)
    with compile_layer(plan, site, limits, cache, use_cache) as (site, server):
        events.stage("probe toolchain")
        _probe(plan, site)
        server.tally = Tally()
        events.stage("compile")
        what, seen = f"The build of {plan.name}", site.seen("work")

        def tick() -> None:
            events.progress(_progress(plan, server))

        if plan.before:
            site.run(what, site.python, seen / "before.py", tick=tick, folder="src")
        build = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
        for setting in plan.recipe.build.settings:
            build.append(f"--config-setting={plan.expand(setting, site.folders(plan.python))}")
        for project in plan.recipe.build.projects:
            folder = Path("src", project)
            site.run(what, site.python, *build, "--outdir", seen / "raw", folder, tick=tick)
    return sorted((work / "raw").glob("*.whl")), server.tally


def _probe(plan: Plan, site: Site) -> None:
    """A wrong toolchain, target or flag shows in seconds, and not an hour into the build."""
    (site.host("work") / "probe.cu").write_text(PROBE)
    what = "The toolchain probe"
    nvcc, libraries = site.seen("cuda") / "bin/nvcc", site.seen("cuda") / "lib64"
    compile_flags = [*plan.gencode_flags, "-Xcompiler=-fPIC", "-MD", "-MF", "probe.d"]
    site.run(what, nvcc, *compile_flags, "-c", "probe.cu", "-o", "probe.o")
    link_flags = ["-shared", "-Wl,--no-undefined", f"-L{libraries}", "-lcudart"]
    site.run(what, site.env["CXX"], "probe.o", *link_flags, "-o", "probe.so")


def _progress(plan: Plan, server: StepServer) -> Progress:
    tally, scheduler = server.tally, server.scheduler
    done, total, seconds_left = tally.steps_run + tally.steps_cached, None, None
    if files := plan.recipe.cost.kernel_files:
        total = max(done, 2 * files * len(plan.targets))  # cicc and ptxas, per file and target
        expected = plan.cpu_minutes and plan.cpu_minutes * 60
        seconds_left = tally.seconds_left(total, scheduler.cores, expected)
    running, memory = scheduler.load()
    return Progress(
        done, total, tally.steps_cached, running, memory, scheduler.memory, seconds_left
    )
