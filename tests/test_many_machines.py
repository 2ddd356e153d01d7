"""Shards, a time limit and a cluster. Each machine is a cache of its own."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import dask_cluster, free_port, wait_until
from support import Quiet, command_line, in_process, private_cache, write_recipe

from cuwheels.cli.time_limit import parse_duration
from cuwheels.compile import cluster, worker
from cuwheels.compile.front.step import parse_step
from cuwheels.compile.shares import Shard
from cuwheels.compile.step_cache import pack_entry, step_key
from cuwheels.inputs.cuda_home import tool_digests


@pytest.fixture
def machine(tmp_path):
    return lambda name: {"CUWHEELS_CACHE": str(private_cache(tmp_path / name).root)}


@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 9))
def test_shares_cover_every_file_once_and_differ_by_at_most_one_file(times, count):
    seconds = {f"{number}.cu": time for number, time in enumerate(times)}
    shares = [Shard(n + 1, count).share_of(seconds, seconds) for n in range(count)]
    assert sorted(name for share in shares for name in share) == sorted(seconds)
    loads = [sum(map(seconds.get, share)) for share in shares]
    assert max(loads) - min(loads) <= max(times, default=0)


@pytest.mark.parametrize(("text", "seconds"), [("5h30m", 19800), ("1.5h", 5400), ("90 min", 5400)])
def test_a_time_limit_has_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("option", ["--shard=0/3", "--shard=4/3", "--shard=", "--time-limit=300"])
def test_a_bad_share_or_time_is_refused(option):
    result = in_process("build", "xformers", option)
    assert (result.code, "Write it like" in result.stderr) == (2, True)


def test_three_shards_leave_the_last_job_no_step(tiny, first_build, machine, bucket, tmp_path):
    shared = "--remote-cache", f"{bucket}/cache"
    shards = [
        tiny.build(tmp_path, *shared, "--shard", f"{n}/3", env=machine(str(n))).build
        for n in (1, 2, 3)
    ]
    assert [(shard["files"], shard["steps_run"]) for shard in shards] == [(1, 2), (1, 2), (0, 0)]
    assert not list(tmp_path.glob("*/*.whl"))
    last = tiny.build(tmp_path, *shared, env=machine("last")).build
    assert (last["steps_run"], last["sha256"]) == (0, first_build.build["sha256"])


def test_a_shard_fails_when_its_own_file_does(tiny, first_build, tmp_path):
    recipe = write_recipe(tmp_path, tiny.pin, cuda={"nvcc-flags": ["-Dlaunch_shift=0"]})
    result = tiny.build(tmp_path, "--shard", "2/2", recipe=recipe)
    assert (result.code, "shift.cu(5): error" in result.stderr) == (1, True)


def test_the_time_limit_stops_a_build_that_would_never_end(tiny, first_build, tmp_path):
    (tmp_path / "wait.py").write_text("import time; time.sleep(3600)")
    recipe = write_recipe(tmp_path, tiny.pin, build={"before": "wait.py"})
    result = tiny.build(tmp_path, "--time-limit", "5s", recipe=recipe)
    assert (result.code, "time limit of 5s" in result.stderr) == (75, True)


def build_on(address, tiny, env, out, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", env["CUWHEELS_CACHE"])
    options = "--archs=8.0", "--stack", tiny.stack, "--out", out, "--cluster", address, "--json"
    return subprocess.Popen(command_line("build", tiny.recipe, *options), stdout=subprocess.PIPE)


def steps_of(build):
    built = json.loads(build.communicate()[0])["builds"][0]
    runs = json.loads(Path(built["wheel"] + ".report.json").read_text())["runs"]
    return built["sha256"], [run["on_cluster"] for run in runs if run["tool"] in ("cicc", "ptxas")]


def one_at_work(workers):
    def compiles(process):
        try:
            return any(c.name() == "cicc" for c in psutil.Process(process.pid).children(True))
        except psutil.NoSuchProcess:
            return False

    return wait_until(lambda: next(filter(compiles, workers), None))


def test_a_lost_workers_step_runs_on_another(tiny, first_build, machine, tmp_path, monkeypatch):
    with dask_cluster(private_cache(tmp_path / "workers"), 2) as (address, _, workers):
        build = build_on(address, tiny, machine("a"), tmp_path, monkeypatch)
        one_at_work(workers).kill()
        assert steps_of(build) == (first_build.build["sha256"], [True] * 4)


def test_with_the_cluster_gone_the_build_goes_on(tiny, first_build, machine, tmp_path, monkeypatch):
    with dask_cluster(private_cache(tmp_path / "workers"), 1) as (address, scheduler, workers):
        build = build_on(address, tiny, machine("a"), tmp_path, monkeypatch)
        one_at_work(workers).kill()
        scheduler.kill()
        assert steps_of(build) == (first_build.build["sha256"], [False] * 4)


def test_a_cluster_that_is_not_there_is_only_a_warning(monkeypatch):
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 0.2)
    events = Quiet()
    with cluster.connect(f"tcp://127.0.0.1:{free_port()}", None, events.note) as found:
        assert (found, "cannot be reached" in events.notes[0]) == (None, True)


@pytest.mark.parametrize(
    ("arguments", "name"), [(["<source>", "-o", "/x/k.cubin"], "k.ptx"), (["<source>"], "../k.ptx")]
)
def test_a_worker_refuses_a_step_that_names_its_files(tiny, arguments, name):
    identity = {"arguments": arguments, "environment": {}}
    inputs = pack_entry("key", {"source": b""})
    task = worker.Task(tiny.locks().toolchain, "ptxas", "key", identity, {"source": name}, inputs)
    with pytest.raises(ValueError, match=r"differs from the build's|no plain name"):
        worker.run_task(task)


def test_a_worker_returns_no_cubin_that_was_cut_short(tiny, site, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    ptx = site.host("work") / "sent.ptx"
    ptx.with_suffix(".cu").write_text("__global__ void k(int *x) { *x = 1; }")
    site.run("nvcc", "nvcc", "-ptx", "-arch=compute_80", "sent.cu")
    step = parse_step("ptxas", ["-arch=sm_80", str(ptx), "-o", "sent.cubin"])
    key = step_key(tool_digests(site.host("cuda"))["ptxas"], step.identity())
    inputs = pack_entry(key, {"source": ptx.read_bytes()})
    task = worker.Task(tiny.locks().toolchain, "ptxas", key, step.identity(), step.names(), inputs)
    assert worker.run_task(task).entry

    def on_a_full_disk(runner, job, run=worker._run):
        result = run(runner, job)
        os.truncate(job.argv[-1], 1024)
        return result

    monkeypatch.setattr(worker, "_run", on_a_full_disk)
    assert worker.run_task(task).entry is None
