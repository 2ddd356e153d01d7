import json

import pytest
from support.projects import ROOT

from cuwheels.compiler.costs import Cost, Costs
from cuwheels.util import GIB


def knowing(**gib_by_file):
    costs = Costs(6 * GIB)
    for name, gib in gib_by_file.items():
        costs.learn(("cicc", f"{name}.cu", "compute_80"), Cost(gib * GIB, 100))
    return costs


def test_a_tool_is_not_charged_for_another_tools_memory():
    assert knowing(a=5).expected("ptxas", "a.cu", "sm_80").memory == GIB


def test_an_unseen_target_costs_what_the_file_did_for_another():
    assert knowing(a=5, b=1).expected("cicc", "b.cu", "compute_90").memory == GIB


def test_an_unseen_file_costs_what_the_most_similar_one_did():
    costs = knowing(flash_bwd_hdim32=5, flash_fwd_hdim32=2, flash_fwd_split_hdim32=4)
    assert costs.expected("cicc", "flash_fwd_split_hdim64.cu", "").memory == 4 * GIB
    assert costs.expected("cicc", "flash_bwd_hdim64.cu", "").memory == 5 * GIB


def test_one_huge_file_does_not_speak_for_the_others():
    costs = knowing(huge=10, **dict.fromkeys("abcde", 1))
    assert costs.expected("cicc", "f.cu", "").memory == GIB


def test_two_builds_keep_what_each_other_learned(tmp_path):
    builds = {name: Costs(GIB, tmp_path / "costs.json") for name in ("a.cu", "b.cu")}
    for source, costs in builds.items():
        costs.learn(("cicc", source, ""), Cost(3, 2))
    stored = json.loads((tmp_path / "costs.json").read_text())
    assert stored["steps"]["cicc"] == {name: {"": [3, 2, 0, 0]} for name in builds}


@pytest.mark.parametrize(
    "stored", [b"", b"\xff", b"[]", b'{"format": 2}', b'{"format": 1, "steps": {"cicc": [-1]}}']
)
def test_damaged_or_newer_costs_are_passed_over(stored):
    costs = knowing(a=5)
    costs.merge(stored)
    assert costs.to_bytes() == knowing(a=5).to_bytes()


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/costs/*.json")), ids=lambda p: p.name)
def test_shipped_costs_are_read_whole(path):
    costs = Costs(GIB)
    costs.merge(path.read_bytes())
    assert costs.to_bytes() == path.read_bytes()


def test_the_times_of_a_step_come_from_one_run_that_saw_it_fall():
    costs = Costs(0)
    label = ("cicc", "a.cu", "compute_90")
    for cost in [Cost(5, 600), Cost(4, 100, 1, 60), Cost(4, 90, 2, 70)]:
        costs.learn(label, cost)
    assert costs.expected(*label) == Cost(5, 100, 2, 60)
