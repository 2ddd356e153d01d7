"""Run cuwheels beside the stock build, on real packages. It takes hours, and an idle machine.

Both sides get the same locked toolchain, and neither is charged for downloading it.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from sampling import (
    SAMPLES,
    as_upstream,
    compile_ours,
    compile_stock,
    kernels_by_source,
    plan_of,
    same_kernels,
    sample_workspace,
)

from cuwheels.cache import Cache
from cuwheels.cli.output import Display, show_table
from cuwheels.compiler.server import DEVICE_TOOLS
from cuwheels.context import Context
from cuwheels.errors import BuildFailed
from cuwheels.machine import usable_cores
from cuwheels.units import GIB

HOST_FILE = {"flash-attn": "flash_api.cpp", "causal-conv1d": "causal_conv1d.cpp"}
OTHER_TORCH = "torch2.14.1-cu133"


@dataclass
class Cost:
    wall: float = 0
    cpu: float = 0
    memory: int = 0
    size: int = 0
    runs: tuple = ()
    kernels: dict | None = None


@contextmanager
def measured():
    cost, done = Cost(), threading.Event()

    def watch_memory():
        while not done.wait(0.5):
            with suppress(psutil.Error):
                used = sum(p.memory_info().rss for p in psutil.Process().children(recursive=True))
                cost.memory = max(cost.memory, used)

    threading.Thread(target=watch_memory, daemon=True).start()
    wall, cpu = time.monotonic(), sum(os.times()[:4])
    try:
        yield cost
    finally:
        done.set()
    cost.wall, cost.cpu = time.monotonic() - wall, sum(os.times()[:4]) - cpu


@contextmanager
def empty_cache():
    """No compile results, but the downloads of the user's own cache."""
    own = Cache.default()
    with tempfile.TemporaryDirectory(dir=own.directory("tmp")) as directory:
        cache = Cache(Path(directory))
        for name in ("installed", "uv", "conda", "conda-index", "sources", "logs"):
            (cache.directory("") / name).symlink_to(own.directory(name))
        yield cache


@dataclass
class Bench:
    recipe: str
    sources: list
    display: Display

    def ours(self, cache, archs=None, is_rehearsal=False, **where):
        plan = plan_of(self.recipe, archs, **where)
        ctx = Context(cache, self.display)
        with sample_workspace(plan, self.sources, ctx) as workspace:
            with measured() as cost:
                (wheel,), stats = compile_ours(plan, workspace, ctx, is_rehearsal)
            cost.size, cost.runs = wheel.stat().st_size, tuple(stats.runs)
            cost.kernels = kernels_by_source(workspace)
        return cost

    def stock(self, cache, archs=None, same_targets=True, ccache=False, **where):
        plan = as_upstream(plan_of(self.recipe, archs, **where), same_targets)
        with sample_workspace(plan, self.sources, Context(cache, self.display)) as workspace:
            self.display.stage("stock build")
            with measured() as cost:
                wheel = compile_stock(under_ccache(workspace, cache) if ccache else workspace)
            cost.size = wheel.stat().st_size
            cost.kernels = kernels_by_source(workspace) if same_targets else None
        return cost


def under_ccache(workspace, cache):
    workspace = workspace.with_dir("ccache", cache.directory("stock-ccache"), writable=True)
    workspace.env.pop("CCACHE_DISABLE")
    return workspace.with_env(
        {
            "CCACHE_DIR": str(workspace.container_path("ccache")),
            "PYTORCH_NVCC": f"ccache {workspace.container_path('cuda')}/bin/nvcc",
            "CXX": f"ccache {workspace.env['CXX']}",
        }
    )


def busy_while_steps_wait(runs):
    """The share of the cores' time that compilers used, in those seconds when a step waited."""
    waiting = {s for r in runs for s in range(round(r.started - r.waited), round(r.started))}

    def cpu_within(run):
        end = run.started + run.seconds
        overlap = sum(max(0, min(end, s + 1) - max(run.started, s)) for s in waiting)
        return run.cpu_seconds * overlap / run.seconds if run.seconds else 0

    return sum(map(cpu_within, runs)) / (len(waiting) * usable_cores()) if waiting else None


def steps_run(cost):
    return [run for run in cost.runs if run.tool in DEVICE_TOOLS and not run.cached]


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
    bench = Bench(recipe, [HOST_FILE[recipe], *SAMPLES[recipe][:files]], display)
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


def memory(display):
    """Start this under a cgroup's limit, as with `systemd-run --scope -p MemoryMax=5G`."""
    bench = Bench("flash-attn", SAMPLES["flash-attn"][:2], display)
    with empty_cache() as cache:
        for name, build in {"stock": bench.stock, "cuwheels": bench.ours}.items():
            try:
                cost = build(cache, "8.0")
                result = f"finished in {cost.wall:.0f} s, at up to {cost.memory / GIB:.1f} GiB"
            except BuildFailed as failure:
                result = failure.message
            print(f"\nflash-attn, two files, sm_80, {name}: {result}", flush=True)


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (causal_conv1d, ccache, flash_attn, one_more_target, rehearsal, memory)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join(CASES)}. All but the last.")
    cases = parser.parse_args().cases or list(CASES)[:-1]
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    with Display() as display:
        for name in cases:
            CASES[name](display)


if __name__ == "__main__":
    main()
