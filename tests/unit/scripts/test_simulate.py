import json
import runpy
from dataclasses import asdict

import pytest
from support.projects import ROOT

from cuwheels.model.report import StepRun

SCRIPT = runpy.run_path(ROOT / "scripts/simulate.py")


def run(tool, cpu_seconds=0, cached=False):
    return asdict(StepRun(tool, "a.cu", "sm_80", cached, cpu_seconds=cpu_seconds))


def test_a_resumed_build_counts_each_step_once_with_its_real_time(tmp_path):
    journal = tmp_path / "first.runs.jsonl"
    journal.write_text("\n".join(map(json.dumps, [run("cicc", 100), run("host", 9)])))
    report = {"runs": [run("cicc", cached=True), run("ptxas", 30), run("host", 1)]}
    runs = SCRIPT["every_run"](report, [journal])
    assert sorted(each["cpu_seconds"] for each in runs) == [9, 30, 100]


@pytest.mark.parametrize(("cores", "seconds"), [(1, 525), (2, 265), (4, 135), (64, 135)])
def test_targets_run_side_by_side_and_the_host_compile_after_them(cores, seconds):
    runs = [run("cicc", 100), run("ptxas", 30), run("host", 5)]
    assert SCRIPT["wall_time"](list(SCRIPT["chains_by_file"](runs, 4)), cores) == seconds
