"""The command line, as a newcomer meets it."""

import subprocess
import sys
from unittest import mock

import pytest
from support import RECORD, in_process, made_up_wheel

from cuwheels.cli.commands import COMMANDS
from cuwheels.errors import FetchFailed, Stopped

# What Python lacks on Windows.
ELSEWHERE = """
import os, platform, signal, sys
import cuwheels.cli, asyncio, subprocess, psutil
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


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "cuwheels", "build", "-h"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "cuwheels.cli.help" in imported
    assert not any(name in imported for name in ("cyclopts", "pydantic", "rich"))


def test_on_another_system_only_the_readers_work(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", ELSEWHERE, *arguments]
        return subprocess.run(command, capture_output=True, text=True, input="All well.\n")

    refused = run("build", "xformers")
    assert refused.returncode == 2
    assert "needs Linux x86_64, not Windows AMD64" in refused.stderr
    wheel = made_up_wheel(tmp_path, "a", "1", None)
    for arguments in (["inspect", wheel], ["matrix"], ["explain"]):
        result = run(*arguments)
        assert (result.returncode, result.stderr, bool(result.stdout)) == (0, "", True)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("biuld xformers", 'Did you mean "build"'),
        ("plan xformer", "Did you mean 'xformers'"),
        ("plan xformers --stack torch2.12-cu133", "Did you mean 'torch2.12.0-cu133'"),
        ("plan xformers --arch 8.0", "--archs"),
        ("plan xformers --archs", "requires an argument"),
        ("plan xformers --archs 8.0.0", "not a GPU architecture"),
        ("plan xformers --python 3.1", "3.10 or later"),
        ("plan flash-attn --variant inferenc", "Did you mean 'inference'"),
        ("plan folder/", "Is a directory"),
        ("plan text.whl/x.toml", "Not a directory"),
        ("plan xformers --source nowhere", "nowhere"),
        ("build", "No recipe was named"),
        ("build xformers --jobs many", "--jobs"),
        ("build xformers --memory lots", "is not a size"),
        ("build xformers --time-limit soon", "--time-limit"),
        ("build xformers --shard 0/2", "is not a share"),
        ("build xformers --runner docker", "container"),
        ("inspect folder", "Is a directory"),
        ("inspect text.whl", "is not a wheel"),
        ("verify", "wheel"),
        ("verify *.whl", "No such file"),
        ("reproduce text.whl", "is not a wheel"),
        ("doctor --env text.whl", "is not a Python"),
        ("doctor --driver new", "not a driver's version"),
        ("explain folder", "Is a directory"),
        ("install --index folder", "No package was named"),
        ("index nowhere --out site", "is not a folder"),
        ("index folder --out site", "holds no wheel"),
        ("publish folder --to ftp://x", "hf://OWNER/NAME"),
        ("matrix --torch new", "is not a version"),
        ("lock --torch two --cuda 13.3", "two"),
        ("cache prune --to much", "is not a size"),
        ("cache import text.whl", "Cannot read"),
    ],
)
def test_an_ordinary_mistake_is_named(line, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "text.whl").write_text("<html>Not found</html>")
    result = in_process(*line.split())
    assert (result.code, said in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(("old", "new"), [("+", "%2B"), (".whl", " (1).whl"), (".whl", "(2).whl")])
def test_a_name_that_a_browser_changed(tmp_path, old, new):
    own = made_up_wheel(tmp_path / "dist", "a", "1+torch2.12.0.cu133", RECORD)
    wheel = own.rename(own.with_name(own.name.replace(old, new)))
    assert in_process("inspect", wheel).code == 0
    doctor, index = ("doctor", wheel, "--env", sys.executable), ("index", own.parent, "--out")
    for arguments in (("verify", wheel), doctor, (*index, tmp_path / "site")):
        result = in_process(*arguments)
        assert (result.code, result.stderr.split()[-1]) == (2, str(own)), result.stderr
        assert "A browser has changed" in result.stderr


def test_a_stopped_build_of_all_still_lists_what_failed_and_why():
    ends = [
        FetchFailed("git failed:\nno such host\nmore", "Retry."),
        Stopped("Stopped.", "Resume."),
    ]
    with mock.patch("cuwheels.cli.builder.Builder.build", side_effect=ends):
        result = in_process("build", "--all")
    assert (result.code, result.stdout) == (75, "bitsandbytes  failed  git failed: no such host\n")
