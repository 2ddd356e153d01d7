"""Time and memory of cuwheels' own work, at a usual size and at ten times that."""

import io
import os
import resource
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.cli.output import show_table
from cuwheels.compile.front.wire import Connection
from cuwheels.compile.peaks import Peaks
from cuwheels.compile.scheduler import Scheduler
from cuwheels.compile.server import StepServer
from cuwheels.compile.step_cache import StepCache, step_key
from cuwheels.diagnose.log import explain
from cuwheels.finish.pack import pack
from cuwheels.limits import GIB, MIB
from cuwheels.upkeep import pruning, transfer
from cuwheels.verify.archive import check_archive
from cuwheels.verify.subject import read_subject


def steps(folder, count):
    """Through the real server, scheduler and cache, with no compiler behind them."""
    peaks, cache = Peaks(folder / "peaks", GIB), StepCache(folder / "steps")
    server = StepServer(Scheduler(2, 16 * GIB), peaks, {"steps": cache}, {"cicc": "digest"})
    with server.listening(folder / "socket"):
        for n in range(count):
            with socket.socket(socket.AF_UNIX) as connected:
                connected.connect(str(folder / "socket"))
                front = Connection(connected)
                front.send("request", tool="cicc", source=f"{n}.cu", target="80", identity=[n])
                front.receive()
                cost = {"peak_memory": GIB + n, "cpu_seconds": 1}
                front.send("finished", {"-o": os.urandom(9999)}, succeeded=1, killed=0, **cost)
                assert front.receive()["kind"] == "done"


def cache_entries(folder, count):
    """Stored, exported, imported and pruned."""
    first, second = Cache(folder / "first"), Cache(folder / "second")
    for n in range(count):
        StepCache(first.folder("steps")).put(step_key("digest", n), {"-o": os.urandom(999)})
    transfer.export_results(first, folder / "all.tar")
    assert transfer.import_results(second, folder / "all.tar").added == count
    pruning.prune(second, 0)


def wheel_mib(folder, size):
    """Packed, read and checked against its RECORD."""
    info, wheel = folder / "tree/a-1.dist-info", folder / "a-1-py3-none-any.whl"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: a\nVersion: 1\n")
    (info / "WHEEL").write_text("Tag: py3-none-any\n")
    with (folder / "tree/data").open("wb") as file:
        file.writelines(os.urandom(MIB // 2) + bytes(MIB // 2) for _ in range(size))
    pack(folder / "tree", wheel)
    assert not list(check_archive(read_subject(wheel, None), folder))


def log_mib(folder, size):
    """Explained, with its error on the last line."""
    block = io.StringIO()
    while block.tell() < MIB:
        print(f"[{block.tell()}/9] nvcc -O3 {'-I/some/include ' * 20}-c k.cu -o k.o", file=block)
        print("ptxas info    : Used 255 registers, 384 bytes cmem[0]\n" * 20, file=block)
        print('k.cu(3): warning #177-D: variable "error" was never referenced', file=block)
    with (folder / "log").open("w") as file:
        file.writelines([*[block.getvalue()] * size, "Killed\n"])
    with (folder / "log").open("rb") as file:
        assert explain(file)[0].finding.code == "out-of-memory"


def measure(case, size):
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        case(Path(folder), size)
        seconds = time.monotonic() - started
    return f"{seconds:.1f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


def main():
    rows = [("", "size", "seconds", "peak MiB")]
    for case, usual in {steps: 600, cache_entries: 2000, wheel_mib: 100, log_mib: 100}.items():
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1) as fresh:
                rows.append((case.__name__, str(size), *fresh.submit(measure, case, size).result()))
    show_table(rows)


if __name__ == "__main__":
    main()
