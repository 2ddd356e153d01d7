"""The CPU time of getting a one-line edit into an environment, with and without --quick."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

from benchmarks.sampling import plan_of
from cuwheels.fetch import conda, pypi
from cuwheels.fetch.settings import share_settings
from cuwheels.machine import cpu_seconds
from cuwheels.plan.resolve import resolve_plan

PROJECTS = Path(__file__).parents[1] / "tests/projects"


def edit_costs(directory, ctx):
    """By option, the CPU seconds in all and those of the compilers."""
    share_settings()
    base = resolve_plan(plan_of("xformers"), ctx).locks.base
    python = directory / "env/bin/python"
    tree = directory / "tiny"
    conda.install(base.interpreter, directory / "env", directory / "env", ctx)
    pypi.install(base.packages, python, base.platform, ctx)
    shutil.copytree(PROJECTS / "tiny", tree)
    shutil.copytree(PROJECTS / "tiny_common", tree / "third_party/common")
    command = [sys.executable, "-m", "cuwheels", "build", ".", "--archs=9.0", "-q", "--json"]
    command += ["--runner=sandbox", f"--env={python}", f"--out={directory}"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def after_an_edit(option):
        with (tree / "csrc/shift.cu").open("a") as source:
            source.write(f"__global__ void k{uuid.uuid4().hex}() {{}}\n")
        before = cpu_seconds()
        (build,) = json.loads(subprocess.check_output([*command, option], cwd=tree, env=env))[
            "builds"
        ]
        return cpu_seconds() - before, build.get("compiler_cpu_seconds") or _in_report(build)

    costs = {}
    for option in ("--install", "--quick"):
        after_an_edit(option)  # the first of each fills its caches
        costs[option] = after_an_edit(option)
    return costs


def _in_report(build):
    report = json.loads(Path(f"{build['wheel']}.report.json").read_text())
    return sum(run["cpu_seconds"] for run in report["runs"] if not run["cached"])
