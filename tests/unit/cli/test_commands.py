"""The command line, as a newcomer meets it."""

import os
import subprocess
import sys

import pytest
from support.commands import command_line, in_process
from support.wheels import RECORD, made_up_wheel

from cuwheels.cli import COMMANDS

# What Python lacks on Windows.
ELSEWHERE = """
import os, platform, signal, sys
import cuwheels.cli, asyncio, filelock, subprocess, psutil
platform.system, platform.machine = lambda: "Windows", lambda: "AMD64"
del signal.SIGHUP, signal.SIGKILL, os.sched_getaffinity, os.killpg, os.getuid
sys.modules.update(fcntl=None, resource=None)
cuwheels.cli.main()
"""


@pytest.mark.parametrize("command", ["", *COMMANDS, "cache prune"])
def test_help_has_an_example(command):
    result = in_process(*command.split(), "--help")
    assert result.code == 0
    assert result.stdout.startswith(f"Usage: cuwheels {command}")
    assert f"cuwheels {command}" in result.stdout.partition("\nExample")[2]


@pytest.mark.parametrize("columns", [60, 120])
def test_help_is_grouped_by_job_and_fits_the_terminal(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = in_process("--help").stdout
    assert text.index("Build wheels") < text.index("Publish an index") < text.index("publish ")
    assert max(map(len, text.splitlines())) == columns


def test_on_another_system_only_the_readers_work(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", ELSEWHERE, *arguments]
        return subprocess.run(command, capture_output=True, text=True, input="All well.\n")

    refused = run("build", "xformers")
    assert refused.returncode == 2
    assert "needs Linux x86_64 or Linux aarch64, not Windows AMD64" in refused.stderr
    wheel = made_up_wheel(tmp_path, "a", "1", None)
    for arguments in (["inspect", wheel], ["matrix"], ["explain"], ["--help"]):
        result = run(*arguments)
        assert result.returncode == 0
        assert result.stderr == ""
        assert result.stdout != ""


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("biuld xformers", 'Did you mean "build"'),
        ("plan xformers --stack torch2.12-cu133", "Did you mean 'torch2.12.0-cu133'"),
        ("plan xformers --arch 8.0", "--archs"),
        ("plan xformers --archs", "requires an argument"),
        ("plan xformers --archs 8.0.0", "not a GPU architecture"),
        ("plan xformers --python 3.1", "3.10 or later"),
        ("plan flash-attn --variant inferenc", "Did you mean 'inference'"),
        ("plan directory/", "has no setup.py or pyproject.toml"),
        ("plan xformers==0.0.35 --ref main", "names its own source"),
        ("plan xformers --driver 1240", "not a driver's version"),
        ("plan xformers --driver 550 --stack torch2.12.0-cu133", "needs driver 580, not 550"),
        ("plan --project directory", "No file in"),
        ("plan --project nowhere", "does not exist"),
        ("build xformers --write", "--project"),
        ("build xformers --quick", "needs an environment"),
        ("build xformers -v -q", "opposites"),
        ("plan text.whl/x.toml", "Not a directory"),
        ("plan xformers --source nowhere", "nowhere"),
        ("build", "No package was named"),
        ("build xformers --jobs many", "--jobs"),
        ("build xformers --memory lots", "is not a size"),
        ("build xformers --time-limit soon", "--time-limit"),
        ("build xformers --shard 0/2", "expected I/N"),
        ("build xformers --runner docker", "container"),
        ("inspect directory", "Is a directory"),
        ("inspect text.whl", "is not a wheel"),
        ("verify", "wheel"),
        ("verify *.whl", "No such file"),
        ("reproduce text.whl", "is not a wheel"),
        ("doctor --env text.whl", "is not a Python"),
        ("doctor --driver new", "not a driver's version"),
        ("explain directory", "Is a directory"),
        ("install --index directory", "No package was named"),
        ("index nowhere --out site", "is not a directory"),
        ("index directory --out site", "holds no wheel"),
        ("publish directory --to ftp://x", "hf://OWNER/NAME"),
        ("matrix --torch new", "is not a version"),
        ("lock --torch two --cuda 13.3", "two"),
        ("cache prune --to much", "is not a size"),
        ("cache import text.whl", "Cannot read"),
    ],
)
def test_an_ordinary_mistake_is_named(line, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "directory").mkdir()
    (tmp_path / "text.whl").write_text("<html>Not found</html>")
    result = in_process(*line.split())
    assert result.code == 2, result.stderr
    assert said in result.stderr


@pytest.mark.parametrize(("old", "new"), [("+", "%2B"), (".whl", " (1).whl"), (".whl", "(2).whl")])
def test_a_name_that_a_browser_changed(tmp_path, old, new):
    own = made_up_wheel(tmp_path / "dist", "a", "1+torch2.12.0.cu133", RECORD)
    wheel = own.rename(own.with_name(own.name.replace(old, new)))
    assert in_process("inspect", wheel).code == 0
    doctor = ("doctor", wheel, "--env", sys.executable)
    index = ("index", own.parent, "--out")
    for arguments in (("verify", wheel), doctor, (*index, tmp_path / "site")):
        result = in_process(*arguments)
        assert result.code == 2, result.stderr
        assert result.stderr.split()[-1] == str(own), result.stderr
        assert "A browser has changed" in result.stderr


@pytest.mark.parametrize("option", ["--shard=0/3", "--shard=4/3", "--shard=", "--time-limit=300"])
def test_a_bad_share_or_time_is_refused(option):
    result = in_process("build", "xformers", option)
    assert result.code == 2
    assert "Write it like" in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["matrix"], ["build", "no such", "--json"]])
def test_a_closed_pipe_is_no_crash(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command_line(*arguments), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 1
    assert b"BrokenPipe" not in done.stderr


@pytest.mark.parametrize(("typed", "offered"), [("bu", "build"), ("build --proj", "--project")])
def test_bash_completes_commands_and_options(typed, offered):
    words = f"COMP_WORDS=(cuwheels {typed}); COMP_CWORD={len(typed.split())}"
    script = f'{in_process("completion", "bash").stdout}\n{words}; _cuwheels; echo "$COMPREPLY"'
    assert subprocess.check_output(["bash"], input=script, text=True).strip() == offered
