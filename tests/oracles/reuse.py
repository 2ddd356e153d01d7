"""Show that one kernel file is compiled once for a whole matrix.

Upstream's setup.py builds the file for each case in turn, and the device steps that ran are
counted.
"""

import argparse
import sys
from dataclasses import replace

from benchmarks.sampling import SAMPLES, compile_ours, plan_of, sample_workspace
from cuwheels.cli.display import Display
from cuwheels.context import Context
from cuwheels.model.report import DEVICE_TOOLS


def sm80_steps(plan, source, ctx):
    """Build `source` alone, and say of each of its sm_80 steps whether it was cached."""
    tag = plan.version.partition("+")[2]
    with sample_workspace(plan, [source], ctx) as workspace:
        workspace = workspace.with_env({"FLASH_ATTN_LOCAL_VERSION": tag})
        _, stats = compile_ours(plan, workspace, ctx)
    return [r.cached for r in stats.runs if r.tool in DEVICE_TOOLS and r.target.endswith("_80")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?")
    parser.add_argument("--recipe", choices=SAMPLES, default="flash-attn")
    arguments = parser.parse_args()
    recipe = arguments.recipe
    source = arguments.source or SAMPLES[arguments.recipe][0]
    cases = {
        "Python 3.13": plan_of(recipe, "8.0", python="3.13"),
        "torch 2.14.1": plan_of(recipe, "8.0", stack="torch2.14.1-cu133"),
        "another version tag": replace(plan_of(recipe, "8.0"), version="1+another.tag"),
        "a second target": plan_of(recipe, "8.0 9.0"),
    }
    reused = True
    with Display() as display:
        ctx = Context(events=display)
        sm80_steps(plan_of(recipe, "8.0"), source, ctx)
        for name, plan in cases.items():
            cached = sm80_steps(plan, source, ctx)
            print(f"{name}: {sum(cached)} of {len(cached)} sm_80 steps reused", flush=True)
            reused &= cached == [True, True]
    return 0 if reused else 1


if __name__ == "__main__":
    sys.exit(main())
