"""The real wrapper, server and scheduler, around a tool whose memory use the test controls."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict

import pytest

from cuwheels.compiler.costs import Costs
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.server import StepServer
from cuwheels.compiler.step_cache import StepCache
from cuwheels.compiler.wrapper.protocol import WrapperConfig

MIB = 2**20
# Notes in a journal when it starts and ends; what it does between comes from its input file.
TOOL = f"""#!{sys.executable} -IS
import os, pathlib, sys, time
source, output = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[3])
def note(word):
    with open("journal", "a") as journal:
        journal.write(f"{{word}}:{{source.stem}} ")
def journal():
    return open("journal").read().split()
def wait_for(*words):
    deadline = time.time() + 30
    while not set(words) <= set(journal()):
        assert time.time() < deadline, words
        time.sleep(0.01)
note("start")
exec(source.read_text())
output.write_text("result")
note("end")
"""
WRAPPER = """
import json, sys
from cuwheels.compiler.wrapper.main import WrapperConfig, run_tool
print(run_tool(sys.argv[1:], WrapperConfig(**json.load(open("config.json")))))
"""


@pytest.fixture
def serve(tmp_path, tmp_path_factory):
    (tmp_path / "ptxas").write_text(TOOL)
    (tmp_path / "ptxas").chmod(0o755)
    socket = tmp_path_factory.mktemp("s") / "s"
    config = WrapperConfig(str(socket), True, ".", [], True, [], False, {})
    (tmp_path / "config.json").write_text(json.dumps(asdict(config)))

    @contextmanager
    def serving(cores=2, memory=1000 * MIB, unknown=MIB):
        costs = Costs(unknown, tmp_path / "costs")
        cache = StepCache(tmp_path / "steps")
        costs.save()  # which reads what an earlier server learned
        server = StepServer(Scheduler(cores, memory), costs, {"steps": cache}, {"ptxas": "digest"})
        with server.listening(socket):
            yield server
        socket.unlink()

    return serving


def run_steps(directory, **scripts):
    """Start one step per script at once; return their results and the journal."""
    (directory / "journal").write_text("")
    wrappers = []
    for name, script in scripts.items():
        (directory / f"{name}.ptx").write_text(f"{script}  # {name}")
        command = [sys.executable, "-c", WRAPPER, "./ptxas", f"{name}.ptx", "-o", f"{name}.cubin"]
        env = {"CUWHEELS_SOURCE": name}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        wrappers.append(subprocess.Popen(command, cwd=directory, env=env, **pipes))
    results = [(errors, int(code)) for code, errors in map(subprocess.Popen.communicate, wrappers)]
    return results, (directory / "journal").read_text().split()


def most_at_once(journal):
    running = set()
    most = 0
    for word, name in (entry.split(":") for entry in journal):
        running = running | {name} if word == "start" else running - {name}
        most = max(most, len(running))
    return most


def test_every_core_is_used_and_no_more(serve, tmp_path):
    until_two_run = "while len(journal()) < 2: time.sleep(0.01)\ntime.sleep(0.3)"
    with serve(cores=2):
        _, journal = run_steps(tmp_path, **dict.fromkeys("abcd", until_two_run))
    assert len(journal) == 8
    assert most_at_once(journal) == 2


def test_steps_wait_until_their_memory_fits(serve, tmp_path):
    with serve(cores=4, memory=1000 * MIB, unknown=600 * MIB):
        _, journal = run_steps(tmp_path, **dict.fromkeys("abc", "time.sleep(0.3)"))
    assert len(journal) == 6
    assert most_at_once(journal) == 1


def test_a_step_larger_than_the_limit_still_runs(serve, tmp_path):
    with serve(memory=MIB, unknown=600 * MIB):
        assert run_steps(tmp_path, a="pass")[0] == [("", 0)]


def test_too_much_real_memory_makes_a_step_give_way_and_the_peak_is_learned(serve, tmp_path):
    large = "held = b'x' * 150 * 2**20\n"
    until_retry = large + (
        "wait_for('start:a', 'start:b')\n"
        "while len(journal()) == 2 and sum(map(os.path.exists, open('pids').read().split())) > 1:\n"
        "    time.sleep(0.01)"
    )
    announce = "print(f'/proc/{os.getpid()}', file=open('pids', 'a'), flush=True)\n"
    both = announce + "while len(open('pids').readlines()) < 2: time.sleep(0.01)\n" + until_retry
    with serve(memory=250 * MIB) as server:
        results, _ = run_steps(tmp_path, a=both, b=both)
    assert results == [("", 0), ("", 0)]
    assert sorted(run.retries for run in server.stats.runs) == [0, 1]

    with serve(memory=250 * MIB) as server:
        _, journal = run_steps(tmp_path, **dict.fromkeys("ab", large + "time.sleep(0.3)"))
    assert len(journal) == 4
    assert most_at_once(journal) == 1


def test_a_killed_step_is_retried_with_fewer_beside_it(serve, tmp_path):
    dies_once = (
        "wait_for('start:b')\nif 'died:a' not in journal(): note('died'); os.kill(os.getpid(), 9)"
    )
    with serve():
        results, journal = run_steps(tmp_path, a=dies_once, b="wait_for('died:a'); time.sleep(0.5)")
    assert results == [("", 0), ("", 0)]
    assert journal[2:] == ["died:a", "end:b", "start:a", "end:a"]


def test_a_step_killed_while_alone_is_out_of_memory(serve, tmp_path):
    with serve():
        [(message, code)], journal = run_steps(tmp_path, a="os.kill(os.getpid(), 9)")
    assert code == -9
    assert journal == ["start:a"]
    assert "out of memory: ptxas on a" in message


def test_a_crash_is_neither_retried_nor_cached_nor_blamed_on_memory(serve, tmp_path):
    with serve():
        for _ in range(2):
            results, journal = run_steps(tmp_path, a="os.kill(os.getpid(), 11)")
            assert results == [("", -11)]
            assert journal == ["start:a"]


def test_a_cached_step_replays_its_warnings_and_a_damaged_one_runs_again(serve, tmp_path):
    warns = "print('careful', file=sys.stderr)"
    with serve():
        run_steps(tmp_path, a=warns)
        (tmp_path / "a.cubin").unlink()
        results, journal = run_steps(tmp_path, a=warns)
        assert results == [("careful\n", 0)]
        assert journal == []
        assert (tmp_path / "a.cubin").read_text() == "result"
        (entry,) = tmp_path.glob("steps/*/*")
        entry.write_bytes(entry.read_bytes()[:-9] + b"\xff" * 9)
        results, journal = run_steps(tmp_path, a=warns)
        assert results == [("careful\n", 0)]
        assert journal == ["start:a", "end:a"]
