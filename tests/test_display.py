import pytest

from cuwheels.cli import display
from cuwheels.compile.tally import Run, Tally
from cuwheels.events import Progress

PROGRESS = Progress(40, 144, 30, 2, 6 * 2**30, 20 * 2**30, 4500)
LINE = "compile: 40 of 144 steps (30 cached), 2 running, 6.0 of 20.0 GiB, about 1 h 15 min left"


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_live_line_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr(display, "SECONDS_BETWEEN_PLAIN_LINES", 0)
    for name, value in {"TTY_COMPATIBLE": int(terminal), "TERM": "xterm", "COLUMNS": 200}.items():
        monkeypatch.setenv(name, str(value))
    with display.Display() as shown:
        shown.stage("compile")
        shown.progress(PROGRESS)
    printed = capsys.readouterr()
    assert (printed.out, LINE in printed.err, "\x1b" in printed.err) == ("", True, terminal)


def test_time_left_follows_the_measured_steps():
    cached = [Run(tool, "b", "", cached=True) for tool in ("cicc", "ptxas", "host")]
    tally = Tally([Run("cicc", "a", "", seconds=50), Run("ptxas", "a", "", seconds=10), *cached])
    assert tally.seconds_left(total=12, cores=2, expected_seconds=None) == 8 * 30 / 2
    assert Tally().seconds_left(total=12, cores=2, expected_seconds=600) == 300
