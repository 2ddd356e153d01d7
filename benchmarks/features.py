"""The benchmarks of single features. Each yields rows of one table."""

import tempfile
from pathlib import Path

from benchmarks.beside_stock import Row
from benchmarks.measure import Bench, empty_cache, published, steps_run
from benchmarks.quick import edit_costs
from benchmarks.sampling import SAMPLES, plan_of
from benchmarks.virtual_build import ScheduledBuild, StockBuild, stages_of
from benchmarks.wrappers import FILES, wrapper_cost
from cuwheels.compiler.costs import Cost, Costs
from cuwheels.context import Context
from cuwheels.model.platforms import ARM
from cuwheels.util import GIB

CONV_HOST_FILE = "causal_conv1d.cpp"


def ccache(display):
    """A second Python, after a build for the first."""
    bench = Bench([CONV_HOST_FILE, SAMPLES["causal-conv1d"][0]], display)
    first = plan_of("causal-conv1d")
    second = plan_of("causal-conv1d", python="3.13")
    with empty_cache() as cache:
        for plan in (first, second):
            ours = bench.ours(plan, cache)
            stock = bench.stock(plan, cache, ccache=True)
            case = f"causal-conv1d SAMPLE, Python {plan.python}"
            yield Row(case, ours.cpu, stock.cpu, "CPU s", "stock under ccache")


def published_results(display):
    """An empty machine with another torch and Python."""
    bench = Bench(None, display)
    later = plan_of("causal-conv1d", python="3.13", stack="torch2.14.1-cu133")
    with empty_cache() as cache:
        cold = bench.ours(plan_of("causal-conv1d"), cache)
        with published(cache, cold.runs) as (url, size), empty_cache() as other:
            warm = bench.ours(later, other, remote=url)
    print(f"The results take {size / 1e6:.1f} MB, and {len(steps_run(warm))} steps ran again.")
    yield Row("causal-conv1d from published results", warm.cpu, cold.cpu, "CPU s", "cold")


def one_large_file(display):
    """The scheduler is told only a recipe's figure, which is that of the largest file."""
    costs = Costs(0)
    for n in range(2001):
        if n == 100:
            cost = Cost(10 * GIB, 600)
        else:
            cost = Cost(GIB, 30 + n * 37 % 60)
        costs.learn(("host", f"{n}.cpp", ""), cost)
    files = [stages_of(f"{n}.cpp", [], costs) for n in range(2001)]
    ours = ScheduledBuild(files, 64, 128 * GIB, Costs(10 * GIB)).run()
    stock = StockBuild(files, 64, 128 * GIB, 64, 1).run()
    case = "2,000 files of 1 GiB and one of 10, 64 cores, SIMULATED"
    yield Row(case, ours.busy_cores, stock.busy_cores, "cores busy", "stock at 64 x 1")


def trivial_files(display):
    plain, cold, warm = wrapper_cost(Context(events=display))
    for name, seconds in {"cold": cold, "warm": warm}.items():
        case = f"{FILES} trivial C++ files, {name}"
        yield Row(case, 1000 * seconds, 1000 * plain, "CPU ms a call", "plain g++")


def rehearsal(display):
    """One target is the worst case, since the host code is compiled once however many there are."""
    plan = plan_of("flash-attn", "9.0")
    bench = Bench(SAMPLES["flash-attn"], display)
    with empty_cache() as cache:
        rehearsed = bench.ours(plan, cache, is_rehearsal=True)
        built = bench.ours(plan, cache)
    yield Row("flash-attn SAMPLE, 9.0, rehearsed", rehearsed.cpu, built.cpu, "CPU s", "built")
    yield Row("  wall time", rehearsed.wall, built.wall, "s", "built")
    yield Row("  peak memory", rehearsed.memory / GIB, built.memory / GIB, "GiB", "built")


def quick(display):
    """A quick build after an edit to one line of a kernel, beside a checked build of that edit."""
    with tempfile.TemporaryDirectory() as scratch:
        costs = edit_costs(Path(scratch), Context(events=display))
    cases = "a small torch extension, --quick", "  of that, the compilers'"
    for case, ours, checked in zip(cases, costs["--quick"], costs["--install"], strict=True):
        yield Row(case, ours, checked, "CPU s", "--install")


def cross(display):
    """The package's own build for 12.1, without the checks, which are emulated on Arm."""
    samples = {"xformers": None, "causal-conv1d": [CONV_HOST_FILE, *SAMPLES["causal-conv1d"][:2]]}
    for recipe, sources in samples.items():
        bench = Bench(sources, display)
        for_arm = plan_of(recipe, "12.1", platform=ARM)
        with empty_cache() as cache, empty_cache() as other:
            native = bench.ours(plan_of(recipe, "12.1"), cache)
            cold = bench.ours(for_arm, other)
            after = bench.ours(for_arm, cache)
        case = f"{recipe}{' SAMPLE' if sources else ''} for Arm"
        yield Row(case, cold.cpu, native.cpu, "CPU s", "for x86_64")
        yield Row("  after x86_64", after.cpu, native.cpu, "CPU s", "for x86_64")
