"""SIMULATE a build's wall time on more cores, from the step times in its report.

The model keeps the recorded CPU times, gives every core enough memory, and leaves out whatever the
report does not time: starting the build system, packing and verifying.
"""

import argparse
import heapq
import itertools
import json
from collections import defaultdict
from pathlib import Path

from cuwheels.cli.output import show_table
from cuwheels.compiler.server import DEVICE_TOOLS


def every_run(report, journals):
    """A resumed build's report lacks the times of the earlier builds' steps."""
    builds = [[json.loads(line) for line in path.read_text().splitlines()] for path in journals]
    found = defaultdict(list)
    for runs in [*builds, report["runs"]]:
        by_kind = defaultdict(list)
        for run in runs:
            if not run["cached"]:
                by_kind[run["source"], run["tool"], run["target"]].append(run)
        for kind, own in by_kind.items():
            found[kind].append(own)
    return [run for tries in found.values() for run in max(tries, key=cpu_seconds)]


def cpu_seconds(runs):
    return sum(run["cpu_seconds"] for run in runs)


def chains_by_file(runs, targets):
    """For each file: chains of steps that run side by side, and the chain that then follows."""
    seconds = defaultdict(lambda: defaultdict(float))
    for run in runs:
        seconds[run["source"]][run["tool"]] += run["cpu_seconds"]
    recorded = len({run["target"] for run in runs if run["tool"] == "ptxas"})
    for tools in seconds.values():
        if "link" in tools:
            continue
        # The host pass preprocesses once, and so does each target's.
        preprocess, scale = tools["preprocess"] / (recorded + 1), targets / recorded
        device = [preprocess, tools["cicc"] / recorded, tools["ptxas"] / recorded]
        chains = [[preprocess, tools["cudafe++"]], *[device] * targets]
        yield chains, [tools["fatbinary"] * scale, tools["host"]]


def wall_time(files, cores):
    """Steps start in the order in which they become ready, with cores + 2 files open at once."""
    unopened, ready, running, now = list(files), [], [], 0.0
    tie_breaker = itertools.count()

    def open_file():
        chains, tail = unopened.pop(0)
        state = {"left": len(chains), "tail": tail}
        ready.extend((list(chain), state) for chain in chains)

    for _ in range(min(len(unopened), cores + 2)):
        open_file()
    while ready or running:
        while ready and len(running) < cores:
            chain, state = ready.pop(0)
            heapq.heappush(running, (now + chain.pop(0), next(tie_breaker), chain, state))
        now, _, chain, state = heapq.heappop(running)
        if chain:
            ready.append((chain, state))
            continue
        state["left"] -= 1
        if state["left"] == 0:
            ready.append((list(state["tail"]), state))
        elif state["left"] < 0 and unopened:
            open_file()
    return now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="The .report.json of a build.")
    parser.add_argument(
        "journals", type=Path, nargs="*", help="If it resumed: each earlier .runs.jsonl."
    )
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 64, 256])
    parser.add_argument("--targets", type=int, default=4, help="Each costs what the report's did.")
    arguments = parser.parse_args()
    report = json.loads(arguments.report.read_text())
    runs = every_run(report, arguments.journals)
    timed = sum(run["tool"] in DEVICE_TOOLS for run in runs)
    if timed != (steps := report["steps_run"] + report["steps_cached"]):
        parser.error(f"{timed} of {steps} steps have a time: name the journals of that build alone")
    files = list(chains_by_file(runs, arguments.targets))
    link = cpu_seconds(run for run in runs if run["tool"] == "link")
    work = sum(sum(map(sum, chains)) + sum(tail) for chains, tail in files)
    longest = max(max(map(sum, chains)) + sum(tail) for chains, tail in files)
    peak = max(run["peak_memory"] for run in runs) / 2**30
    rows = [("cores", "SIMULATED minutes", "limited by")]
    for cores in arguments.cores:
        limit = "the cores" if work / cores > longest else "the longest file"
        rows.append((str(cores), f"{(wall_time(files, cores) + link) / 60:.0f}", limit))
    show_table(rows)
    print(f"{work / 3600:.1f} CPU-hours; the longest file, {longest / 60:.0f} min; {peak:.1f} GiB.")


if __name__ == "__main__":
    main()
