import pytest

from benchmarks import simulate
from benchmarks.virtual_build import best_stock
from cuwheels.compiler.costs import Cost, Costs
from cuwheels.model.report import StepRun
from cuwheels.util import GIB


def known(**by_tool):
    costs = Costs(0)
    for tool, cost in by_tool.items():
        costs.learn((tool, "a.cu", ""), cost)
    return costs


def test_a_cached_step_says_nothing_about_its_cost():
    ran = StepRun("cicc", "a.cu", "compute_80", False, cpu_seconds=100)
    costs = simulate.costs_of([ran, StepRun("cicc", "b.cu", "compute_80", True)])
    assert costs.expected("cicc", "b.cu", "compute_80").seconds == 100


def test_files_are_opened_in_the_order_of_their_first_step():
    runs = [
        StepRun("preprocess", "b.cu", "", started=1),
        StepRun("preprocess", "a.cu", "", started=2, waited=2),
        StepRun("host", "b.cu", "", started=5),
        StepRun("host", "a.cu", "", started=9),
        StepRun("link", "all.so", "", started=12),
    ]
    assert simulate.sources_of(runs) == ["a.cu", "b.cu"]


@pytest.mark.parametrize(("cores", "seconds"), [(1, 525), (2, 265), (4, 135), (64, 135)])
def test_targets_run_side_by_side_and_the_host_compile_after_them(cores, seconds):
    costs = known(cicc=Cost(1, 100), ptxas=Cost(1, 30), host=Cost(1, 5))
    files = [simulate.stages_of("a.cu", range(4), costs)]
    assert simulate.ScheduledBuild(files, cores, GIB, costs).run().seconds == pytest.approx(seconds)


@pytest.mark.parametrize(("cores", "seconds"), [(1, 325), (2, 165), (4, 135)])
def test_shared_ptx_is_made_once_and_then_assembled_side_by_side(cores, seconds):
    costs = known(cicc=Cost(1, 100), ptxas=Cost(1, 30), host=Cost(1, 5))
    files = [simulate.stages_of("a.cu", [80, 90, 100, 120], costs, {90: 80, 120: 100})]
    assert simulate.ScheduledBuild(files, cores, GIB, costs).run().seconds == pytest.approx(seconds)


def test_a_reports_steps_tell_which_targets_shared_their_ptx():
    runs = [StepRun("cicc", "a.cu", f"compute_{digits}") for digits in ("80", "90a", "100")]
    runs += [StepRun("ptxas", "a.cu", f"sm_{digits}") for digits in ("86", "90a", "100", "120")]
    assert simulate.targets_of(runs) == {"86": "80", "90a": "90a", "100": "100", "120": "100"}


def test_stock_is_given_the_best_setting_that_is_not_killed():
    files = [simulate.stages_of("a.cu", [80], known(cicc=Cost(3 * GIB, 100)))] * 6
    setting, outcome = best_stock(files, 6, 10 * GIB)
    assert setting == (3, 1)
    assert outcome.seconds == pytest.approx(200)


def test_a_wrong_estimate_costs_a_retry_and_not_the_build():
    files = [simulate.stages_of("a.cu", [80], known(cicc=Cost(6 * GIB, 100)))] * 2
    outcome = simulate.ScheduledBuild(files, 2, 10 * GIB, Costs(GIB)).run()
    assert outcome.retries > 0
    assert outcome.peak_memory <= 10 * GIB
