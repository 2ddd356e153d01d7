"""Build a third of flash-attn for sm_90 under a memory limit, under `cuwheels run` and as stock.

It needs no network, and of cuwheels only its Python: `./nox -s bench -- pack-many-cores` makes a
kit for a machine that has nvcc, gcc, ninja and torch. Run each side as a command of its own, `run`
first. Stock takes the setting that the costs of that build forecast to be its fastest safe one.
"""

import argparse
import json
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from benchmarks.cgroup import memory_limit
from benchmarks.flash_files import FLASH_HOST_FILE, flash_files
from benchmarks.own_tools import UNDER_RUN, own_environment, timed_build
from benchmarks.virtual_build import ScheduledBuild, best_stock, stages_of
from cuwheels.compiler.costs import Costs
from cuwheels.machine import usable_cores
from cuwheels.user.run.command import UNKNOWN_STEP_MEMORY
from cuwheels.util import GIB

SOURCE = "flash-attn.tar.xz"
THIRD = flash_files([64, 128])
GREEDY_JOBS = 16


class Trial:
    def __init__(self, arguments, scratch):
        self.kit = arguments.kit
        self.memory = int(arguments.gib * GIB)
        self.scratch = scratch
        self.sources = THIRD[:: len(THIRD) // arguments.files][: arguments.files]
        self.env = own_environment(arguments.python) | {"FLASH_ATTN_CUDA_ARCHS": "90"}
        self.env |= {"NVCC_THREADS": "1", "CUWHEELS_CACHE": str(scratch / "cache")}

    def build(self, jobs, prefix=()):
        tree = self.scratch / "flash-attn"
        shutil.rmtree(tree, ignore_errors=True)
        with tarfile.open(self.kit / SOURCE) as archive:
            archive.extractall(tree, filter="data")
        setup = (tree / "setup.py").read_text()
        for line, name in re.findall(r'("csrc/flash_attn/src/(\w+\.cu)",)', setup):
            if name not in self.sources:
                setup = setup.replace(line, "")
        (tree / "setup.py").write_text(setup)
        with memory_limit(self.memory):
            return timed_build(tree, self.env | {"MAX_JOBS": str(jobs)}, prefix)

    def files(self):
        costs = Costs(0)
        costs.merge((self.kit / "costs.json").read_bytes())
        return [stages_of(source, ["90"], costs) for source in [FLASH_HOST_FILE, *self.sources]]

    def run(self):
        jobs = max(GREEDY_JOBS, usable_cores() + 2)
        seconds = self.build(jobs, UNDER_RUN)
        shutil.copy(next(self.scratch.glob("cache/*/costs/*.json")), self.kit / "costs.json")
        unknown = Costs(UNKNOWN_STEP_MEMORY)
        forecast = ScheduledBuild(self.files(), usable_cores(), self.memory, unknown).run()
        return {"MAX_JOBS": jobs, "seconds": seconds, "forecast": forecast and forecast.seconds}

    def greedy(self):
        return {"MAX_JOBS": GREEDY_JOBS, "seconds": self.build(GREEDY_JOBS)}

    def stock(self):
        """If that setting is killed after all, name a lower one in MAX_JOBS."""
        (jobs, _), forecast = best_stock(self.files(), usable_cores(), self.memory)
        jobs = int(os.environ.get("MAX_JOBS", jobs)) or 1
        seconds = self.build(jobs)
        return {"MAX_JOBS": jobs, "seconds": seconds, "forecast": forecast and forecast.seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["run", "greedy", "stock"], help="greedy is stock at 16.")
    parser.add_argument("--kit", type=Path, default=Path(), help="Default: this directory.")
    parser.add_argument("--python", default="python3", help="The Python that has torch.")
    parser.add_argument("--gib", type=float, default=32)
    parser.add_argument("--files", type=int, default=len(THIRD), help="Fewer, for a small machine.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = getattr(Trial(arguments, Path(scratch)), arguments.side)()
    case = {"side": arguments.side, "cores": usable_cores(), "GiB": arguments.gib}
    print(json.dumps(case | {"files": arguments.files, "killed": not result["seconds"]} | result))


if __name__ == "__main__":
    main()
