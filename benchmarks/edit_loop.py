"""Time a developer's rebuilds of causal-conv1d under `cuwheels run`, ccache and sccache.

It takes this machine's own nvcc, which sccache needs to be 13.0, and an idle machine.
"""

import argparse
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.own_tools import UNDER_RUN, clean, own_environment, timed_build
from benchmarks.sampling import SAMPLES, as_upstream, plan_of, unpack_sample
from cuwheels.cli.output import show_table
from cuwheels.context import Context
from cuwheels.fetch import conda
from cuwheels.machine import usable_cores
from cuwheels.model.lock import OLDEST_GLIBC
from cuwheels.model.platforms import HOST_PLATFORM

HOST_FILE = "causal_conv1d.cpp"
KERNEL_FILE = "causal_conv1d_fwd.cu"
WARM_REPEATS = 5


class Side:
    """One tool, with a checkout and a cache of its own."""

    def __init__(self, tree, env, prefix=()):
        self.tree = tree
        self.env = env | {"TORCH_CUDA_ARCH_LIST": "8.0;9.0"}
        self.prefix = prefix

    def build(self):
        return timed_build(self.tree, self.env, self.prefix)

    def after_cleaning(self):
        clean(self.tree)
        return self.build()

    def with_a_third_target(self):
        self.env["TORCH_CUDA_ARCH_LIST"] += ";12.0"
        return self.build()

    def after_an_edit(self, name):
        with (self.tree / "csrc" / name).open("a") as file:
            file.write(f"int edited_{Path(name).stem}() {{ return 1; }}\n")
        return self.build()


def install_peers(ctx):
    def install(prefix):
        packages = conda.solve(["ccache", "sccache"], HOST_PLATFORM, OLDEST_GLIBC, ctx)
        conda.install(packages, prefix, prefix, ctx)

    return ctx.cache.installed("peers", "newest", install) / "bin"


def gxx_behind(peer, directory):
    """torch takes the first word of CXX for the compiler, and refuses one that is not gcc."""
    script = directory / f"{peer.name}-g++"
    script.write_text(f'#!/bin/sh\nexec "{peer}" g++ "$@"\n')
    script.chmod(0o755)
    return script


def make_sides(directory, python, sources, stack):
    ctx = Context()
    peers = install_peers(ctx)
    env = own_environment(python) | {"MAX_JOBS": str(usable_cores())}
    env |= {"CCACHE_DIR": f"{directory}/c", "CUWHEELS_CACHE": f"{directory}/cuwheels"}
    env |= {"SCCACHE_DIR": f"{directory}/s", "SCCACHE_SERVER_UDS": f"{directory}/socket"}
    subprocess.run([peers / "sccache", "--start-server"], env=env, check=True, capture_output=True)
    stack.callback(
        subprocess.run, [peers / "sccache", "--stop-server"], env=env, capture_output=True
    )
    sides = {
        "run": Side(directory / "run", env, UNDER_RUN),
        "plain": Side(directory / "plain", env),
    }
    for peer in ("ccache", "sccache"):
        wrapped = {"PYTORCH_NVCC": f"{peers / peer} {env['CUDA_HOME']}/bin/nvcc"}
        wrapped["CXX"] = str(gxx_behind(peers / peer, directory))
        if peer == "sccache":  # or it would not cache nvcc
            wrapped["TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES"] = "1"
        sides[peer] = Side(directory / peer, env | wrapped)
    for side in sides.values():
        unpack_sample(as_upstream(plan_of("causal-conv1d")), sources, side.tree, ctx)
    return sides


def measure(sides):
    """Yield each case with its seconds by tool. Plain nvcc takes part only in the first."""
    yield "Cold, two targets", {name: side.build() for name, side in sides.items()}
    caches = {name: side for name, side in sides.items() if name != "plain"}
    turns = [{n: side.after_cleaning() for n, side in caches.items()} for _ in range(WARM_REPEATS)]
    yield "After cleaning", {n: statistics.median(turn[n] for turn in turns) for n in caches}
    for name in (KERNEL_FILE, HOST_FILE):
        yield f"Host code of {name}", {n: side.after_an_edit(name) for n, side in caches.items()}
    yield "A third target", {n: side.with_a_third_target() for n, side in caches.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="A Python with torch for CUDA 13, ninja and setuptools.")
    parser.add_argument("--sample", action="store_true", help="Leave out the backward kernels.")
    arguments = parser.parse_args()
    sources = [HOST_FILE, *SAMPLES["causal-conv1d"][:2]] if arguments.sample else None
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = make_sides(directory, arguments.python, sources, stack)
        rows = [("Wall time, s", *sides)]
        for case, seconds in measure(sides):
            rows.append((case, *(f"{seconds[n]:.1f}" if n in seconds else "" for n in sides)))
            print(*rows[-1], sep="; ", flush=True)
    show_table(rows)
