"""Measuring a build of a real package, our way or as stock.

Stock is the package's own unpatched build with the same toolchain, at its fastest setting that is
not killed for memory. Neither side is charged for downloading that toolchain.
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

from benchmarks.sampling import (
    as_upstream,
    compile_ours,
    compile_stock,
    kernels_built_in,
    objects_built_in,
    sample_workspace,
)
from benchmarks.stock_steps import StepWatcher
from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.compiler.costs import Costs
from cuwheels.context import Context
from cuwheels.errors import BuildFailed
from cuwheels.fetch import conda
from cuwheels.machine import usable_cores
from cuwheels.model.findings import Code
from cuwheels.model.lock import OLDEST_GLIBC
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.model.report import DEVICE_TOOLS
from cuwheels.publish.backends import open_backend
from cuwheels.publish.results import ResultsToPublish, add_results
from cuwheels.util import file_digest

SECONDS_BETWEEN_LOOKS = 0.5


@dataclass
class Measurement:
    wall: float = 0
    cpu: float = 0
    memory: int = 0
    size: int = 0
    kernels: dict | None = None
    runs: tuple = ()
    objects: dict | None = None
    """These two are of our build."""
    steps: Costs | None = None
    setting: str = ""
    """These two are of a stock build."""


@contextmanager
def measured(watcher=None):
    cost = Measurement()
    done = threading.Event()

    def watch():
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                if watcher:
                    watcher.look_at(processes)
                cost.memory = max(cost.memory, sum(p.memory_info().rss for p in processes))
        cost.cpu -= time.thread_time()  # watching is no part of the build

    thread = threading.Thread(target=watch, daemon=True)
    started = time.monotonic()
    cpu_at_start = sum(os.times()[:4])
    thread.start()
    try:
        yield cost
    finally:
        done.set()
        thread.join()
    cost.wall = time.monotonic() - started
    cost.cpu += sum(os.times()[:4]) - cpu_at_start


@contextmanager
def empty_cache():
    """No compile results, but the downloads of the user's own cache."""
    users = Cache.default()
    with tempfile.TemporaryDirectory(dir=users.directory("tmp")) as directory:
        cache = Cache(Path(directory))
        for name in ("installed", "uv", "conda", "conda-index", "sources", "logs"):
            (cache.directory("") / name).symlink_to(users.directory(name))
        yield cache


@dataclass
class Bench:
    sources: list | None
    """Upstream's files to build; None for all."""
    display: Display

    def ours(self, plan, cache, is_rehearsal=False, remote=None):
        ctx = Context(cache, self.display)
        with sample_workspace(plan, self.sources, ctx) as workspace:
            with measured() as cost:
                (wheel,), stats = compile_ours(plan, workspace, ctx, is_rehearsal, remote)
            cost.size = wheel.stat().st_size
            cost.runs = tuple(stats.runs)
            cost.objects = {name: file_digest(p) for name, p in objects_built_in(workspace).items()}
            cost.kernels = kernels_built_in(workspace)
        return cost

    def stock(self, plan, cache, ccache=False):
        """Try ever fewer compilers at once, until the build is not killed."""
        *wider, narrowest = stock_settings(usable_cores(), len(plan.compiled))
        for setting in wider:
            try:
                return self._stock_at(setting, plan, cache, ccache)
            except BuildFailed as failure:
                if f"[{Code.OUT_OF_MEMORY}]" not in failure.fix:
                    raise
                self.display.note(f"Stock was killed at {setting[0]} jobs x {setting[1]} threads.")
        return self._stock_at(narrowest, plan, cache, ccache)

    def _stock_at(self, setting, plan, cache, ccache):
        plan = as_upstream(plan)
        watcher = StepWatcher()
        with sample_workspace(plan, self.sources, Context(cache, self.display)) as workspace:
            self.display.stage("stock build")
            wrapped = under_ccache(workspace, cache) if ccache else workspace
            with measured(watcher) as cost:
                wheel = compile_stock(plan, wrapped, *setting)
            cost.size = wheel.stat().st_size
            cost.kernels = kernels_built_in(workspace)
        cost.steps = watcher.costs()
        cost.setting = "{} x {}".format(*setting)
        return cost


def stock_settings(cores, targets):
    """MAX_JOBS and NVCC_THREADS, from the most compilers at once to the fewest."""
    with_threads = [(cores, threads) for threads in range(min(cores, targets), 1, -1)]
    return with_threads + [(jobs, 1) for jobs in range(cores, 0, -1)]


def under_ccache(workspace, cache):
    def install(prefix):
        ctx = Context(cache)
        packages = conda.solve(["ccache"], HOST_PLATFORM, OLDEST_GLIBC, ctx)
        conda.install(packages, prefix, workspace.runner.container_path("peer", prefix), ctx)

    workspace = workspace.with_dir("peer", cache.installed("ccache", "newest", install))
    ccache = workspace.container_path("peer") / "bin/ccache"
    workspace = workspace.with_dir("ccache", cache.directory("stock-ccache"), writable=True)
    workspace.env.pop("CCACHE_DISABLE")
    return workspace.with_env(
        {
            "CCACHE_DIR": str(workspace.container_path("ccache")),
            "PYTORCH_NVCC": f"{ccache} {workspace.container_path('cuda')}/bin/nvcc",
            "CXX": f"{ccache} {workspace.env['CXX']}",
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
        wanted = ResultsToPublish({run.key: None for run in runs if run.key})
        counts = add_results(open_backend(site), [wanted], Context(cache))
        handler = partial(QuietHandler, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}", counts.bytes
            server.shutdown()
