from cuwheels.compiler.server import StepStats
from cuwheels.model.report import StepRun


def test_time_left_follows_the_measured_steps():
    cached = [StepRun(tool, "b", "", cached=True) for tool in ("cicc", "ptxas", "host")]
    tally = StepStats(
        [StepRun("cicc", "a", "", seconds=50), StepRun("ptxas", "a", "", seconds=10), *cached]
    )
    assert tally.seconds_left(total=12, cores=2, expected_seconds=None) == 8 * 30 / 2
    assert StepStats().seconds_left(total=12, cores=2, expected_seconds=600) == 300


def test_no_time_left_is_given_while_every_step_is_cached():
    tally = StepStats([StepRun("cicc", "a", "", cached=True), StepRun("host", "a", "", seconds=5)])
    assert tally.seconds_left(total=144, cores=2, expected_seconds=14400) is None
