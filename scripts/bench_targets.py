"""How well cuwheels fills a machine and starts warm, each figure beside its peer and its target."""

import os
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench_wrappers import FILES, wrapper_cost
from benchmark import (
    HOST_FILE,
    OTHER_TORCH,
    Bench,
    empty_cache,
    published,
    sample_sources,
    steps_run,
)
from sampling import SAMPLES, SOURCE_LINE, plan_of, sample_workspace, upstream_name
from simulate import costs_of, sources_of
from virtual_build import ScheduledBuild, StockBuild, best_stock, stages_of

from cuwheels.cli.output import show_table
from cuwheels.compiler.costs import Cost, Costs
from cuwheels.context import Context
from cuwheels.errors import BuildFailed
from cuwheels.machine import CGROUP_ROOT, OWN_CGROUPS, usable_cores, usable_memory
from cuwheels.units import GIB

SMALL_MEMORY = 6 * GIB


@dataclass(frozen=True)
class Row:
    case: str
    ours: str
    peer: str
    figure: float
    target: float
    is_floor: bool = False

    def cells(self):
        is_met = self.figure >= self.target if self.is_floor else self.figure <= self.target
        target = f"{'>=' if self.is_floor else '<='} {self.target:g}"
        verdict = "met" if is_met else "MISSED"
        return self.case, self.ours, self.peer, f"{self.figure:.3f}", target, verdict


def shipped(recipe):
    plan = plan_of(recipe)
    costs = Costs(int(plan.recipe.cost.step_memory_gib * GIB))
    costs.merge((plan.recipe_file.path.parent / "costs" / f"{recipe}.json").read_bytes())
    return costs


def whole_flash_attn(ctx):
    """Each step costs what the recipe records for it."""
    plan, measured = plan_of("flash-attn", None), shipped("flash-attn")
    with sample_workspace(plan, None, ctx) as workspace:
        sources = SOURCE_LINE.findall((workspace.host_path("work") / "src/setup.py").read_text())
    sources = [HOST_FILE["flash-attn"], *(name for name in sources if name.endswith("_sm80.cu"))]
    targets = [target.digits for target in plan.targets]
    files = [stages_of(source, targets, measured) for source in sources]
    for cores, gib in [(16, 32), (64, 128)]:
        ours = ScheduledBuild(files, cores, gib * GIB, shipped("flash-attn")).run()
        (jobs, threads), stock = best_stock(files, cores, gib * GIB)
        yield Row(
            f"SIMULATED flash-attn, {cores} cores, {gib} GiB",
            f"{ours.seconds / 60:.1f} min",
            f"{stock.seconds / 60:.1f} min, stock at {jobs} x {threads}",
            ours.seconds / stock.seconds,
            0.6,
        )
        least = ours.seconds * ours.busy_cores / cores / stock.seconds
        print(f"With all {cores} cores always busy: {least:.2f} of stock's time")


def one_large_file(ctx):
    """The scheduler is told only a recipe's figure, which is that of the largest file."""
    costs = Costs(0)
    for n in range(2001):
        cost = Cost(10 * GIB, 600) if n == 100 else Cost(GIB, 30 + n * 37 % 60)
        costs.learn(("host", f"{n}.cpp", ""), cost)
    files = [stages_of(f"{n}.cpp", [], costs) for n in range(2001)]
    ours = ScheduledBuild(files, 64, 128 * GIB, Costs(10 * GIB)).run()
    stock = StockBuild(files, 64, 128 * GIB, 64, 1).run()
    case = "SIMULATED 2,000 files of 1 GiB and one of 10, 64 cores"
    busy = f"{ours.busy_cores:.1f} cores busy", f"{stock.busy_cores:.1f}, stock at 64 x 1"
    yield Row(case, *busy, ours.busy_cores, 58, is_floor=True)


def trivial_files(ctx):
    plain, cold, warm = wrapper_cost(ctx)
    for name, seconds, target in [("cold", cold, 0.05), ("warm", warm, 0)]:
        figures = f"{seconds:.4f} CPU s a call", f"{plain:.4f}, plain g++"
        yield Row(f"{FILES} trivial C++ files, {name}", *figures, seconds - plain, target)


def flash_attn_in_little_memory(ctx):
    bench = Bench("flash-attn", sample_sources("flash-attn"), ctx.events)
    with empty_cache() as cache, memory_limit(SMALL_MEMORY):
        cold = bench.ours(cache, "9.0")
        jobs, stock = best_real_stock(bench, cache)
    figures = f"{cold.wall:.0f} s", f"{stock.wall:.0f} s, stock at {jobs} x 1"
    yield Row("flash-attn sample, sm_90, 6 GiB", *figures, cold.wall / stock.wall, 0.7)
    yield simulator_check(cold)


def warm_flash_attn(ctx):
    """For the default targets. What the sample's kernel files cost is scaled to all of them."""
    bench = Bench("flash-attn", sample_sources("flash-attn"), ctx.events)
    host_file = HOST_FILE["flash-attn"]
    with empty_cache() as cache:
        cold = bench.ours(cache)
        with published(cache, cold.runs) as (url, size), empty_cache() as other:
            where = {"python": "3.13", "stack": OTHER_TORCH}
            warm = bench.ours(other, remote=url, **where)
            no_kernels = replace(bench, sources=[host_file]).ours(other, **where)
    share = plan_of("flash-attn").recipe.cost.kernel_files / len(SAMPLES["flash-attn"])

    def whole(cost):
        once = no_kernels.cpu + sum(
            r.cpu_seconds for r in cost.runs if (r.tool, r.source) == ("host", host_file)
        )
        return once + (cost.cpu - once) * share

    yield from warm_rows("EXTRAPOLATED flash-attn", whole(cold), whole(warm), warm, 0.02)
    print(f"Published results of the flash-attn sample: {size / 1e6:.1f} MB")


def best_real_stock(bench, cache):
    """With one target, NVCC_THREADS changes nothing. So take the most jobs that are not killed."""
    for jobs in range(usable_cores(), 1, -1):
        try:
            return jobs, bench.stock(cache, "9.0", jobs=jobs)
        except BuildFailed as failure:
            print(f"Stock with MAX_JOBS={jobs}: {failure.message.splitlines()[0]}", flush=True)
    return 1, bench.stock(cache, "9.0", jobs=1)


def simulator_check(real):
    truth = costs_of(real.runs)
    files = [stages_of(source, [90], truth) for source in sources_of(real.runs)]
    simulated = ScheduledBuild(files, usable_cores(), SMALL_MEMORY, shipped("flash-attn")).run()
    compiles = [run for run in real.runs if run.tool != "link" and not run.cached]
    seconds = max(r.started + r.seconds for r in compiles) - min(r.started for r in compiles)
    figures = f"{simulated.seconds:.0f} s", f"{seconds:.0f} s, real"
    return Row("  its compiles, SIMULATED", *figures, abs(simulated.seconds / seconds - 1), 0.1)


def causal_conv1d(ctx):
    bench = Bench("causal-conv1d", None, ctx.events)
    with empty_cache() as cache:
        cold = bench.ours(cache)
        with published(cache, cold.runs) as (url, size), empty_cache() as other:
            warm = bench.ours(other, remote=url, python="3.13", stack=OTHER_TORCH)
    yield split_file_row(cold.runs)
    yield from warm_rows("causal-conv1d", cold.cpu, warm.cpu, warm, 0.05)
    print(f"Published results of causal-conv1d: {size / 1e6:.1f} MB")


def split_file_row(runs):
    """The unsplit file's steps take as long as its parts' together, less the repeated headers."""
    split, unsplit = costs_of(runs), Costs(0)
    lightest = "causal_conv1d_update.cu"
    for tool, source, target in {(run.tool, run.source, run.target) for run in runs}:
        parts = [s for s in sources_of(runs) if upstream_name(s) == upstream_name(source)]
        seconds = sum(split.expected(tool, part, target).seconds for part in parts)
        seconds -= (len(parts) - 1) * split.expected(tool, lightest, target).seconds
        cost = Cost(split.expected(tool, source, target).memory, max(seconds, 0))
        unsplit.learn((tool, upstream_name(source), target), cost)
    targets = [run.target.removeprefix("sm_") for run in runs if run.tool == "ptxas"]

    def minutes(sources, costs):
        files = [stages_of(s, dict.fromkeys(targets), costs) for s in dict.fromkeys(sources)]
        return ScheduledBuild(files, 16, 32 * GIB, shipped("causal-conv1d")).run().seconds / 60

    ours = minutes(sources_of(runs), split)
    before = minutes(map(upstream_name, sources_of(runs)), unsplit)
    figures = f"{ours:.1f} min", f"{before:.1f} min, unsplit"
    return Row("SIMULATED causal-conv1d, 16 cores", *figures, ours / before, 0.5)


def warm_rows(name, cold_seconds, warm_seconds, warm, target):
    figures = f"{warm_seconds:.0f} CPU s", f"{cold_seconds:.0f} CPU s, cold"
    yield Row(f"{name}, from published results", *figures, warm_seconds / cold_seconds, target)
    yield Row("  its runs of cicc and ptxas", "", "", len(steps_run(warm)), 0)


@contextmanager
def memory_limit(size):
    """Move into a new cgroup below our own, unless a limit is in force already."""
    if usable_memory() <= size:
        yield
        return
    lines = OWN_CGROUPS.read_text().splitlines()
    names = [line.partition(":memory:/")[2] for line in lines if ":memory:" in line]
    if not names or not os.access(own := CGROUP_ROOT / "memory" / names[0], os.W_OK):
        options = f"-p MemoryMax={size} -p MemorySwapMax=0 -p OOMPolicy=continue"
        sys.exit(f"Start this under `systemd-run --user --scope {options}`.")
    group = Path(tempfile.mkdtemp(prefix="cuwheels-", dir=own))
    (group / "memory.limit_in_bytes").write_text(str(size))
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (own / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()


PARTS = (
    whole_flash_attn,
    one_large_file,
    trivial_files,
    flash_attn_in_little_memory,
    warm_flash_attn,
    causal_conv1d,
)


def targets(display, parts=PARTS):
    rows = [("", "cuwheels", "its peer", "figure", "target", "")]
    for part in parts:
        for row in part(Context(events=display)):
            rows.append(row.cells())
            display.note("; ".join(filter(None, rows[-1])))
    show_table(rows)
