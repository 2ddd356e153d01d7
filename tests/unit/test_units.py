import pytest

from cuwheels.units import parse_duration


@pytest.mark.parametrize(("text", "seconds"), [("5h30m", 19800), ("1.5h", 5400), ("90 min", 5400)])
def test_a_time_limit_has_units(text, seconds):
    assert parse_duration(text) == seconds
