"""From a source tree to upstream's own wheel, through the compile layer."""

from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.compile.layer import compile_layer
from cuwheels.compile.server import StepServer
from cuwheels.compile.tally import Tally
from cuwheels.errors import BuildFailed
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


def compile_wheel(
    plan: Plan, site: Site, limits: Limits, cache: Cache, use_cache: bool, events: Events
) -> tuple[Path, Tally]:
    with compile_layer(plan, site, limits, cache, use_cache) as (site, server):
        events.stage("probe toolchain")
        _probe(plan, site)
        server.tally = Tally()
        events.stage("compile")
        site.run(
            f"The build of {plan.name}",
            *(site.python, "-m", "build", "--wheel", "--no-isolation"),
            *("--skip-dependency-check", "--outdir", site.seen("work") / "raw", "src"),
            tick=lambda: events.progress(_progress(plan, server)),
        )
    wheels = list((site.host("work") / "raw").glob("*.whl"))
    if len(wheels) != 1:
        raise BuildFailed(f"The build made {len(wheels)} wheels.", f"The full log is {site.log}")
    return wheels[0], server.tally


def gencode_flags(plan: Plan) -> list[str]:
    return [f"-gencode=arch={target.compute},code={target.sm}" for target in plan.targets]


def _probe(plan: Plan, site: Site) -> None:
    """A wrong toolchain, target or flag shows in seconds, and not an hour into the build."""
    (site.host("work") / "probe.cu").write_text(PROBE)
    what = "The toolchain probe"
    nvcc, libraries = site.seen("cuda") / "bin/nvcc", site.seen("cuda") / "lib64"
    compile_flags = [*gencode_flags(plan), "-Xcompiler=-fPIC", "-MD", "-MF", "probe.d"]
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
