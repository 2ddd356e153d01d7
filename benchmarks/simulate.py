"""SIMULATE a build on another machine, from the time and memory of the steps in its report.

It leaves out starting the build system, linking, packing and verifying.
"""

import argparse
import json
from pathlib import Path

from benchmarks.virtual_build import ScheduledBuild, stages_of
from cuwheels.cli.output import show_table
from cuwheels.compiler.costs import Cost, Costs
from cuwheels.model.arch import parse_arch
from cuwheels.model.report import DEVICE_TOOLS, StepRun
from cuwheels.util import GIB


def costs_of(runs):
    costs = Costs(GIB)
    for run in runs:
        if not run.cached:
            costs.learn((run.tool, run.source, run.target), Cost.of(run))
    return costs


def sources_of(runs):
    """In the order in which the build took them up."""
    compiled = {run.source for run in runs if run.tool == "host"}
    asked = sorted(runs, key=lambda run: (run.cached, run.started - run.waited))
    return list(dict.fromkeys(run.source for run in asked if run.source in compiled))


def targets_of(runs):
    """The targets that were compiled, each with the one whose PTX it was assembled from."""

    def compiled_by(tool):
        return sorted(
            {parse_arch(run.target.partition("_")[2]) for run in runs if run.tool == tool}
        )

    virtual = compiled_by("cicc")
    return {
        target.digits: max(each for each in virtual if each <= target).digits
        for target in compiled_by("ptxas")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="The .report.json of a build.")
    parser.add_argument(
        "journals", type=Path, nargs="*", help="If it resumed: each earlier .runs.jsonl."
    )
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 64, 256])
    parser.add_argument("--gib-per-core", type=float, default=2)
    arguments = parser.parse_args()
    latest = [StepRun(**run) for run in json.loads(arguments.report.read_text())["runs"]]
    lines = [line for path in arguments.journals for line in path.read_text().splitlines()]
    earlier = [{k: v for k, v in json.loads(line).items() if k != "format"} for line in lines]
    runs = latest + [StepRun(**run) for run in earlier]
    timed = {(run.tool, run.source) for run in runs if not run.cached}
    untimed = {
        r.source for r in latest if r.tool in DEVICE_TOOLS and (r.tool, r.source) not in timed
    }
    if untimed:
        parser.error(f"{min(untimed)} came from the cache: name the journal that has its times")
    costs = costs_of(runs)
    targets = targets_of(latest)
    files = [stages_of(source, targets, costs, targets) for source in sources_of(latest)]
    rows = [("", "cores", "GiB", "minutes", "cores busy")]
    for cores in arguments.cores:
        gib = cores * arguments.gib_per_core
        outcome = ScheduledBuild(files, cores, int(gib * GIB), costs_of(runs)).run()
        figures = ("killed", "")
        if outcome:
            figures = f"{outcome.seconds / 60:.1f}", f"{outcome.busy_cores:.1f}"
        rows.append(("SIMULATED", str(cores), f"{gib:g}", *figures))
    show_table(rows)
