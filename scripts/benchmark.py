"""Measuring a build of a real package, our way or upstream's.

Both sides get the same locked toolchain, and neither is charged for downloading it.
"""

import os
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from sampling import (
    SAMPLES,
    as_upstream,
    compile_ours,
    compile_stock,
    kernels_by_source,
    plan_of,
    sample_workspace,
)

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.compiler.server import DEVICE_TOOLS
from cuwheels.context import Context
from cuwheels.publish.backends import open_backend
from cuwheels.publish.results import WantedResults, add_results

HOST_FILE = {"flash-attn": "flash_api.cpp", "causal-conv1d": "causal_conv1d.cpp"}
OTHER_TORCH = "torch2.14.1-cu133"


def sample_sources(recipe, kernel_files=None):
    """The C++ file, and that many of the sampled kernel files, or else all of them."""
    return [HOST_FILE[recipe], *SAMPLES[recipe][:kernel_files]]


@dataclass
class Measurement:
    wall: float = 0
    cpu: float = 0
    memory: int = 0
    size: int = 0
    runs: tuple = ()
    kernels: dict | None = None


@contextmanager
def measured():
    cost, done = Measurement(), threading.Event()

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
    sources: list | None
    """None for all."""
    display: Display

    def ours(self, cache, archs=None, is_rehearsal=False, remote=None, **where):
        plan = plan_of(self.recipe, archs, **where)
        ctx = Context(cache, self.display)
        with sample_workspace(plan, self.sources, ctx) as workspace:
            with measured() as cost:
                (wheel,), stats = compile_ours(plan, workspace, ctx, is_rehearsal, remote)
            cost.size, cost.runs = wheel.stat().st_size, tuple(stats.runs)
            cost.kernels = kernels_by_source(workspace)
        return cost

    def stock(self, cache, archs=None, same_targets=True, ccache=False, jobs=None, **where):
        plan = as_upstream(plan_of(self.recipe, archs, **where), same_targets)
        with sample_workspace(plan, self.sources, Context(cache, self.display)) as workspace:
            self.display.stage("stock build")
            with measured() as cost:
                wrapped = under_ccache(workspace, cache) if ccache else workspace
                wheel = compile_stock(wrapped, jobs)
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


def steps_run(cost):
    return [run for run in cost.runs if run.tool in DEVICE_TOOLS and not run.cached]


class QuietHandler(SimpleHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # the client hangs up when its Range header is ignored
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def published(cache, runs):
    """Publish the results of these runs, and yield their address on loopback and their size."""
    with tempfile.TemporaryDirectory(dir=cache.directory("tmp")) as site:
        wanted = WantedResults([run.key for run in runs if run.key])
        counts = add_results(open_backend(site), [wanted], Context(cache))
        handler = partial(QuietHandler, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}", counts.bytes
            server.shutdown()
