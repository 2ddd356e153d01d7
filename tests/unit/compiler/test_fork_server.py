"""The real client and fork server, around a shell script in the place of a compiler."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest
from support.commands import wait_until

from cuwheels.compiler import wrapper
from cuwheels.compiler.costs import Costs
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.server import StepServer
from cuwheels.compiler.wrapper.protocol import WrapperConfig
from cuwheels.util import GIB

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
SERVER = "from cuwheels.compiler.wrapper.fork_server import main; main({!r})"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("w")
    source = Path(wrapper.__file__).with_name("client.c")
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", directory / "client"], check=True)
    config = WrapperConfig(str(directory / "s"), True, ".", [], True, [], False, {})
    (directory / "config.json").write_text(json.dumps(asdict(config)))
    server = StepServer(Scheduler(2, GIB), Costs(1), {}, {})
    with server.listening(directory / "s"):
        yield directory, server


@pytest.fixture
def build(installed, tmp_path):
    """Run a build's script, in which `$CUWHEELS_WRAPPER $TOOL` stands for a wrapped call."""

    def run(script, tool):
        (tmp_path / "ptxas").write_text(f"#!/bin/sh\n{tool}\n")
        (tmp_path / "ptxas").chmod(0o755)
        command = [sys.executable, "-c", SERVER.format(str(installed[0])), "sh", "-c", script]
        env = {"TOOL": str(tmp_path / "ptxas"), "PATH": "/usr/bin:/bin", "OUTER": "outer"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=60)

    return run


def test_the_tool_gets_the_callers_directory_umask_variables_and_input(build, tmp_path):
    script = "mkdir d; cd d; umask 027; unset OUTER; echo in | OWN='a b' $CUWHEELS_WRAPPER $TOOL x"
    result = build(script, 'pwd; umask; echo "$OWN/$OUTER"; cat')
    assert result.stdout.decode().splitlines() == [str(tmp_path / "d"), "0027", "a b/", "in"]


def test_any_argument_arrives_as_it_was_given(build):
    script = """$CUWHEELS_WRAPPER $TOOL '' 'a b' "$(printf '\\377')" $(seq 50000)"""
    result = build(script, """printf '[%s]' "$1" "$2" "$3" $#""")
    assert result.stdout == b"[][a b][\xff][50003]"


@pytest.mark.parametrize(("tool", "code"), [("exit 3", 3), ("kill -SEGV $$", 139)])
def test_the_call_and_the_build_end_as_the_tool_did(build, tool, code):
    assert build("$CUWHEELS_WRAPPER $TOOL x; exit $?", tool).returncode == code


def test_the_tool_gets_the_callers_other_descriptors(build):
    script = "echo three > a; echo nine > b; $CUWHEELS_WRAPPER $TOOL x 3< a 9< b"
    assert build(script, "cat <&3; cat <&9").stdout == b"three\nnine\n"


def test_a_closed_stream_does_no_harm(build):
    assert build("$CUWHEELS_WRAPPER $TOOL x <&-", "echo ran").stdout == b"ran\n"


def test_a_question_starts_no_wrapper(build, installed):
    before = len(installed[1].stats.runs)
    assert build("$CUWHEELS_WRAPPER $TOOL --version", "echo 13.3").stdout == b"13.3\n"
    assert len(installed[1].stats.runs) == before


def test_killing_a_call_ends_its_tool(build, tmp_path):
    script = "$CUWHEELS_WRAPPER $TOOL x & until [ -s pid ]; do sleep 0.01; done; kill -9 $!"
    build(script, "echo $$ > pid; exec sleep 100")
    pid = int((tmp_path / "pid").read_text())
    assert wait_until(lambda: has_ended(pid), seconds=30)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
