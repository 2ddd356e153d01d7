import re

import pytest

from cuwheels.cli.display import Display, display_for
from cuwheels.cli.output import show_findings
from cuwheels.context import Progress
from cuwheels.model.findings import Code, Finding

PROGRESS = Progress(40, 144, 30, 2, 6 * 2**30, 20 * 2**30, 4500, 7, ("a.cu", "b.cpp"))
LINE = "compile: 40 of 144 steps (30 cached), 7 objects, about 1 h 15 min left"
IN_HAND = "2 running in 6.0 of 20.0 GiB: a.cu, b.cpp"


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
    assert IN_HAND in printed.err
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
        one = shown.about("one")
        other = shown.about("other")
        one.stage("compile")
        other.stage("verify")
        one.progress(PROGRESS)
        with shown.paused():
            print("result")
    printed = capsys.readouterr()
    assert printed.out == "result\n"
    assert "] other: verify\n" in printed.err
    assert f"one: {LINE}" in printed.err
    live = rf"one: {re.escape(LINE)}.*\n.*{IN_HAND}.*\n.*other: verify"
    assert bool(re.search(live, printed.err)) == terminal


def test_a_download_shows_its_progress(capsys, monkeypatch):
    monkeypatch.setattr("cuwheels.cli.display.SECONDS_BETWEEN_PLAIN_LINES", 0)
    Display().download("torch", 250_000_000, 1_000_000_000)
    assert "250 of 1,000 MB of torch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("verbose", "quiet", "shown"),
    [
        (False, False, ["compile", "warning: slow"]),
        (False, True, ["warning: slow"]),
        (True, False, ["compile", "warning: slow", "nvcc a.cu", "no newline"]),
    ],
)
def test_how_much_is_shown(capsys, tmp_path, verbose, quiet, shown):
    display = display_for(verbose, quiet)
    log = tmp_path / "log"
    display.stage("compile")
    display.warning("slow")
    with display.logging_to(log):
        log.write_text("nvcc a.cu\nno newline")
    assert [line.rpartition("] ")[2] for line in capsys.readouterr().err.splitlines()] == shown
