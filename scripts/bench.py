"""Run cuwheels beside the stock build, on real packages. It takes hours, and an idle machine."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench_quick import edit_costs
from bench_targets import targets
from benchmark import OTHER_TORCH, Bench, empty_cache, sample_sources, steps_run
from sampling import SAMPLES, plan_of, same_kernels

from cuwheels.cli.display import Display
from cuwheels.cli.output import show_table
from cuwheels.context import Context
from cuwheels.machine import usable_cores
from cuwheels.platforms import ARM
from cuwheels.units import GIB


def busy_while_steps_wait(runs):
    """The share of the cores' time that compilers used, in those seconds when a step waited."""
    waiting = {s for r in runs for s in range(round(r.started - r.waited), round(r.started))}

    def cpu_within(run):
        end = run.started + run.seconds
        overlap = sum(max(0, min(end, s + 1) - max(run.started, s)) for s in waiting)
        return run.cpu_seconds * overlap / run.seconds if run.seconds else 0

    return sum(map(cpu_within, runs)) / (len(waiting) * usable_cores()) if waiting else None


def report(title, costs):
    """Each figure, and in brackets that of cuwheels' cold build as a share of it."""
    ours, rows = costs["cuwheels"], [("", "wall s", "CPU s", "peak GiB", "wheel MB", "steps run")]
    for name, cost in costs.items():
        cells = [
            f"{getattr(cost, key) / unit:.1f}"
            + (f" ({getattr(ours, key) / getattr(cost, key):.2f})" if "stock" in name else "")
            for key, unit in {"wall": 1, "cpu": 1, "memory": GIB, "size": 1e6}.items()
        ]
        rows.append((name, *cells, str(len(steps_run(cost))) if "cuwheels" in name else ""))
    print(f"\n{title}")
    show_table(rows)
    if busy := busy_while_steps_wait(ours.runs):
        print(f"  Cores busy while steps waited: {busy:.1%}")
    stock = next(cost for name, cost in costs.items() if "stock" in name and cost.kernels)
    for source in (source for source, kernels in stock.kernels.items() if kernels):
        same_kernels(source, stock.kernels[source], ours.kernels[source])
    sys.stdout.flush()


def side_by_side(recipe, display, peers, files=None):
    bench = Bench(recipe, sample_sources(recipe, files), display)
    with empty_cache() as cache:
        costs = {"cuwheels": bench.ours(cache)}
        costs["cuwheels, then Python 3.13"] = bench.ours(cache, python="3.13")
        costs["cuwheels, then torch 2.14.1"] = bench.ours(cache, stack=OTHER_TORCH)
        for name, options in peers.items():
            costs[name] = bench.stock(cache, **options)
    return costs


def causal_conv1d(display):
    peers = {"stock": {"same_targets": False}, "stock, same targets": {}}
    report("causal-conv1d, default GPUs", side_by_side("causal-conv1d", display, peers))


def ccache(display):
    peers = {
        "stock under ccache": {"ccache": True},
        "stock under ccache, then Python 3.13": {"ccache": True, "python": "3.13"},
    }
    costs = side_by_side("causal-conv1d", display, peers, files=1)
    report("causal-conv1d, the same targets, a SAMPLE of 1 of its 3 kernel files", costs)


def flash_attn(display):
    costs = side_by_side("flash-attn", display, {"stock": {}})
    files, sampled = plan_of("flash-attn").recipe.cost.kernel_files, len(SAMPLES["flash-attn"])
    report(f"flash-attn, four targets, a SAMPLE of {sampled} of its {files} kernel files", costs)

    def whole(cost):
        kernels = sum(run.cpu_seconds for run in cost.runs if run.source.endswith(".cu"))
        return cost.cpu + kernels * (files / sampled - 1)

    for name in list(costs)[1:3]:
        share = whole(costs[name]) / whole(costs["cuwheels"])
        print(f"  {name}: {share:.3f} of the cold build's CPU time, EXTRAPOLATED to all files")


def one_more_target(display):
    bench = Bench("flash-attn", SAMPLES["flash-attn"][:1], display)
    with empty_cache() as cache:
        bench.ours(cache, "8.0")
        ran = [run.target for run in steps_run(bench.ours(cache, "8.0 9.0"))]
    print(f"\nflash-attn, one file, 9.0 added to 8.0. Steps that ran: {' '.join(ran)}", flush=True)


def rehearsal(display):
    """One target is the worst case, since the host code is compiled once however many there are."""
    bench = Bench("flash-attn", SAMPLES["flash-attn"], display)
    with empty_cache() as cache:
        rehearsed, built = bench.ours(cache, "9.0", is_rehearsal=True), bench.ours(cache, "9.0")
    rows = [("", "wall s", "CPU s", "peak GiB")]
    figures = [(cost.wall, cost.cpu, cost.memory / GIB) for cost in (built, rehearsed)]
    figures.append([part / whole for whole, part in zip(*figures, strict=True)])
    for name, row in zip(("cold build", "rehearsal", "share"), figures, strict=True):
        rows.append((name, *(f"{figure:.2f}" for figure in row)))
    print("\nflash-attn, sm_90, a SAMPLE of 3 of its kernel files")
    show_table(rows)


def quick(display):
    """What a quick build costs beyond its compilers, beside a whole build of the same edit."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = edit_costs(Path(scratch), Context(events=display))
    print("\nThe tests' small torch extension, after an edit to one line of a kernel")
    show_table([("", "CPU s", "of them the compilers'", "beyond those"), *rows])


def cross(display):
    """The package's own build for 12.1, without the checks, which are emulated on Arm."""
    rows = [("", "CPU s", "share of x86_64's", "steps run")]
    sample = sample_sources("causal-conv1d", 2)
    for recipe, sources in {"xformers": None, "causal-conv1d": sample}.items():
        bench, title = Bench(recipe, sources, display), f"{recipe}{' SAMPLE' if sources else ''}"
        with empty_cache() as cache, empty_cache() as other:
            costs = {"x86_64": bench.ours(cache, "12.1")}
            costs["aarch64"] = bench.ours(other, "12.1", platform=ARM)
            costs["aarch64, after x86_64"] = bench.ours(cache, "12.1", platform=ARM)
        for name, cost in costs.items():
            figures = f"{cost.cpu:.0f}", f"{cost.cpu / costs['x86_64'].cpu:.2f}"
            rows.append((f"{title}, {name}", *figures, str(len(steps_run(cost)))))
    show_table(rows)


BESIDE_A_PEER = targets, causal_conv1d, ccache, flash_attn
CASES = {
    case.__name__.replace("_", "-"): case
    for case in (*BESIDE_A_PEER, one_more_target, rehearsal, quick, cross)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join(CASES)}. Default: the first.")
    cases = parser.parse_args().cases or ["targets"]
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    with Display() as display:
        for name in cases:
            CASES[name](display)


if __name__ == "__main__":
    main()
