"""Compare `cuwheels inspect` with unzip plus cuobjdump, on any wheels: answers, time and memory."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cuwheels.build.prepare import shell_toolchain
from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.context import Context
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack

ENTRY = re.compile(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)\ncode version = \[(\d+),(\d+)\]")


def ours(wheel):
    """Return each binary's targets, and the peak memory in bytes."""
    command = [sys.executable, "-m", "cuwheels", "inspect", "--json", wheel]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    binaries = json.load(process.stdout)["binaries"]
    _, process.returncode, usage = os.wait4(process.pid, 0)
    targets = {b["path"]: (set(b["cubin"]), b["ptx_versions"]) for b in binaries}
    return targets, usage.ru_maxrss * 1024


def theirs(wheel, cuobjdump, scratch):
    subprocess.run(["unzip", "-q", wheel, "-d", scratch], check=True)
    targets = {}
    for path in filter(Path.is_file, scratch.rglob("*")):
        with path.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                continue
        listing = subprocess.run([cuobjdump, path], capture_output=True, text=True)
        if "fatal" in listing.stderr:
            print(f"cuobjdump gave up; try another --stack: {listing.stderr.strip()}")
        entries = sorted(ENTRY.findall(listing.stdout))
        cubins = {f"sm_{arch}" for kind, arch, *_ in entries if kind == "elf"}
        ptx = {f"compute_{arch}": f"{a}.{b}" for kind, arch, a, b in entries if kind == "ptx"}
        targets[str(path.relative_to(scratch))] = (cubins, ptx)
    return targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--stack", default=DEFAULT_STACK, help="whose cuobjdump to ask")
    arguments = parser.parse_args()
    cache = Cache.default()
    with Display() as display:
        cuda, _ = shell_toolchain(load_stack(arguments.stack), Context(cache, display))
    cuobjdump = cuda / "bin/cuobjdump"
    disagreements = 0
    for wheel in arguments.wheels:
        started = time.monotonic()
        found, memory = ours(wheel)
        middle = time.monotonic()
        with tempfile.TemporaryDirectory(dir=cache.directory("tmp")) as scratch:
            expected = theirs(wheel, cuobjdump, Path(scratch))
            ended = time.monotonic()
        wrong = [p for p in found.keys() | expected.keys() if found.get(p) != expected.get(p)]
        with_code = sum(any(targets) for targets in expected.values())
        print(
            f"{wheel.name}: {len(expected) - len(wrong)} of {len(expected)} binaries agree "
            f"({with_code} hold CUDA code); inspect {middle - started:.1f} s and "
            f"{memory / 1e6:.0f} MB, unzip and cuobjdump {ended - middle:.1f} s"
        )
        for path in wrong:
            print(f"  {path}: inspect {found.get(path)}, cuobjdump {expected.get(path)}")
        disagreements += len(wrong)
    return 1 if disagreements else 0
