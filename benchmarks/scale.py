"""Time and memory of cuwheels' own work, at a usual size and at ten times that."""

import io
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import tomli_w
import uv

from cuwheels.build.pack import pack
from cuwheels.cache import Cache, prune_cache
from cuwheels.check.distribution import read_wheel
from cuwheels.check.integrity import check_archive
from cuwheels.check.logs.explain import explain_log
from cuwheels.cli.output import show_table
from cuwheels.compiler.costs import Costs
from cuwheels.compiler.export import export_results, import_results
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.server import StepServer
from cuwheels.compiler.step_cache import StepCache, step_key
from cuwheels.compiler.wrapper.protocol import Connection
from cuwheels.context import Context
from cuwheels.util import GIB, MIB


def steps(directory, count):
    """Through the real server, scheduler and cache, with no compiler behind them."""
    costs = Costs(GIB, directory / "costs")
    cache = StepCache(directory / "steps")
    server = StepServer(Scheduler(2, 16 * GIB), costs, {"steps": cache}, {"cicc": "digest"})
    with server.listening(directory / "socket"):
        for n in range(count):
            with socket.socket(socket.AF_UNIX) as connected:
                connected.connect(str(directory / "socket"))
                wrapper = Connection(connected)
                wrapper.send("request", tool="cicc", path=f"{n}.cu", target="80", identity=[n])
                wrapper.receive()
                cost = {"peak_memory": GIB + n, "cpu_seconds": 1}
                wrapper.send("finished", {"-o": os.urandom(9999)}, succeeded=1, killed=0, **cost)
                assert wrapper.receive()["kind"] == "done"


def cache_entries(directory, count):
    """Stored, exported, imported and pruned."""
    first = Cache(directory / "first")
    second = Cache(directory / "second")
    for n in range(count):
        StepCache(first.directory("steps")).put(step_key("digest", n), {"-o": os.urandom(999)})
    export_results(first, directory / "all.tar")
    assert import_results(second, directory / "all.tar").added == count
    prune_cache(second, 0)


def wheel_mib(directory, size):
    """Packed, read and checked against its RECORD."""
    info = directory / "tree/a-1.dist-info"
    wheel = directory / "a-1-py3-none-any.whl"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: a\nVersion: 1\n")
    (info / "WHEEL").write_text("Tag: py3-none-any\n")
    with (directory / "tree/data").open("wb") as file:
        file.writelines(os.urandom(MIB // 2) + bytes(MIB // 2) for _ in range(size))
    pack(directory / "tree", wheel)
    ctx = Context(Cache(directory))
    # This check looks only at the cache's path.
    env = SimpleNamespace(ctx=ctx)
    assert not list(check_archive(read_wheel(wheel), env))


def log_mib(directory, size):
    """Explained, with its error on the last line."""
    block = io.StringIO()
    while block.tell() < MIB:
        print(f"[{block.tell()}/9] nvcc -O3 {'-I/some/include ' * 20}-c k.cu -o k.o", file=block)
        print("ptxas info    : Used 255 registers, 384 bytes cmem[0]\n" * 20, file=block)
        print('k.cu(3): warning #177-D: variable "error" was never referenced', file=block)
    with (directory / "log").open("w") as file:
        file.writelines([*[block.getvalue()] * size, "Killed\n"])
    with (directory / "log").open("rb") as file:
        assert explain_log(file)[0].finding.code == "out-of-memory"


def locked_packages(directory, count):
    """Plan a uv.lock whose packages require each other. Return the seconds of the second run."""
    for n in range(count):
        _write_wheel(directory / "wheels", f"p{n}", "1", [f"p{n // 2}", f"p{n // 3}"] if n else [])
    _write_wheel(directory / "wheels", "torch", "2.12.0", [])
    dependencies = ["torch", *(f"p{n}" for n in range(count // 2, count))]
    project = {"name": "app", "version": "1", "dependencies": dependencies}
    settings = {"uv": {"index": [{"url": "wheels", "format": "flat", "default": True}]}}
    (directory / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": settings}))
    subprocess.run(
        [uv.find_uv_bin(), "lock", "-q", "-p", sys.executable], cwd=directory, check=True
    )
    command = [sys.executable, "-m", "cuwheels", "plan", "--project", directory]
    for _ in range(2):
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - started


def _write_wheel(directory, name, version, requires):
    directory.mkdir(exist_ok=True)
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {each}" for each in requires]
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(fields))


def measure(case, size):
    """A case that has much to set up returns its own time."""
    with tempfile.TemporaryDirectory() as directory:
        started = time.monotonic()
        seconds = case(Path(directory), size) or time.monotonic() - started
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(user).ru_maxrss for user in users)
    return f"{seconds:.1f}", f"{peak / 1024:.0f}"


def main():
    rows = [("", "size", "seconds", "peak MiB")]
    sizes = {steps: 600, cache_entries: 2000, wheel_mib: 100, log_mib: 100, locked_packages: 300}
    for case, usual in sizes.items():
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1) as fresh:
                rows.append((case.__name__, str(size), *fresh.submit(measure, case, size).result()))
    show_table(rows)
