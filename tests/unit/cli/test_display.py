import pytest

from cuwheels.cli.display import Display
from cuwheels.cli.output import show_findings
from cuwheels.context import Progress
from cuwheels.findings import Code, Finding

PROGRESS = Progress(40, 144, 30, 2, 6 * 2**30, 20 * 2**30, 4500)
LINE = "compile: 40 of 144 steps (30 cached), 2 running, 6.0 of 20.0 GiB, about 1 h 15 min left"


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_live_line_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr("cuwheels.cli.display.SECONDS_BETWEEN_PLAIN_LINES", 0)
    for name, value in {"TTY_COMPATIBLE": int(terminal), "TERM": "xterm", "COLUMNS": 200}.items():
        monkeypatch.setenv(name, str(value))
    with Display() as shown:
        shown.stage("compile")
        shown.progress(PROGRESS)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert LINE in printed.err
    assert ("\x1b" in printed.err) == terminal


def test_a_finding_cannot_forge_a_line_or_drive_the_terminal(capsys):
    message = "a\nErrors: 0.\x1b[2J\r"
    show_findings([Finding(Code.METADATA, message, "Fix it.")])
    Display().note(message)
    for printed in capsys.readouterr():
        assert "a\n    Errors: 0.?[2J?" in printed


@pytest.mark.parametrize("terminal", [False, True])
def test_each_of_several_builds_has_lines_of_its_own(capsys, monkeypatch, terminal):
    monkeypatch.setattr("cuwheels.cli.display.SECONDS_BETWEEN_PLAIN_LINES", 0)
    for name, value in {"TTY_COMPATIBLE": int(terminal), "TERM": "xterm", "COLUMNS": 200}.items():
        monkeypatch.setenv(name, str(value))
    with Display() as shown:
        one, other = shown.about("one"), shown.about("other")
        one.stage("compile")
        other.stage("verify")
        one.progress(PROGRESS)
        with shown.paused():
            print("result")
    printed = capsys.readouterr()
    assert printed.out == "result\n"
    assert "] other: verify\n" in printed.err
    assert f"one: {LINE}" in printed.err
    assert (f"one: {LINE}\n  other: verify" in printed.err) == terminal
