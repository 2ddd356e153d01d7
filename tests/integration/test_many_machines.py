"""Shards, a time limit and a cluster. Each machine is a cache of its own."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import zstandard
from support.caches import cache_without_steps, private_cache
from support.commands import command_line, cuwheels, wait_until
from support.http import serving
from support.scripted import NVCC, scripted
from support.servers import dask_cluster

from cuwheels.compiler import cluster
from cuwheels.compiler.step_cache import pack_entry, step_key
from cuwheels.compiler.wrapper.cuda_step import parse_cuda_step
from cuwheels.envs.toolchain import tool_digests


@pytest.fixture
def machine(tmp_path):
    return lambda name: {"CUWHEELS_CACHE": str(private_cache(tmp_path / name).root)}


@pytest.mark.parametrize(
    "package", ["kernels", pytest.param("tiny", marks=pytest.mark.slow)], indirect=True
)
def test_three_shards_leave_the_last_job_no_step(package, package_build, machine, bucket, tmp_path):
    shared = "--remote-cache", f"{bucket}/cache"
    shards = [
        package.build(tmp_path, *shared, "--shard", f"{n}/3", env=machine(str(n))).build
        for n in (1, 2, 3)
    ]
    assert [(shard["files"], shard["steps_run"]) for shard in shards] == [(1, 2), (1, 2), (0, 0)]
    assert not list(tmp_path.glob("*/*.whl"))
    last = package.build(tmp_path, *shared, env=machine("last")).build
    assert last["steps_run"] == 0
    assert last["sha256"] == package_build.build["sha256"]


def test_a_static_copy_of_a_cache_leaves_no_step(kernels, kernels_build, machine, tmp_path):
    kernels.build(tmp_path / "first", "--remote-cache", tmp_path / "site")
    with serving(tmp_path / "site") as url:
        built = kernels.build(tmp_path / "dist", "--remote-cache", url, env=machine("empty")).build
    assert built["steps_run"] == 0
    assert built["sha256"] == kernels_build.build["sha256"]


def test_published_compile_results_leave_no_step(kernels, kernels_build, machine, tmp_path):
    dist = Path(kernels_build.build["wheel"]).parent
    empty = machine("empty")
    with serving(site := tmp_path / "site") as url:
        options = "--to", site, "--url", url, "--recipe", kernels.recipe, "--allow-partial"
        counts = kernels.run("publish", dist, *options, "--compile-results").json["compile_results"]
        (offered,) = re.findall(r"--remote-cache (\S+)", (site / "README.md").read_text())
        built = kernels.build(tmp_path / "dist", "--remote-cache", offered, env=empty).build
    runs = json.loads(Path(f"{built['wheel']}.report.json").read_text())["runs"]
    assert built["steps_run"] == 0
    assert built["sha256"] == kernels_build.build["sha256"]
    assert {run["tool"] for run in runs if run["key"] and not run["cached"]} == {"cudafe++"}
    assert counts["missing"] == 0
    assert counts["added"] == len({run["key"] for run in runs if run["cached"]})


def test_what_came_from_a_remote_can_be_published_in_turn(
    kernels, kernels_build, machine, tmp_path
):
    kernels.build(tmp_path / "first", "--remote-cache", tmp_path / "shared")
    second = machine("second")
    kernels.build(tmp_path / "dist", "--remote-cache", tmp_path / "shared", env=second)
    options = "--to", tmp_path / "site", "--recipe", kernels.recipe, "--allow-partial"
    published = kernels.run("publish", tmp_path / "dist", *options, "--compile-results", env=second)
    assert published.json["compile_results"]["missing"] == 0
    site = "--remote-cache", tmp_path / "site"
    assert kernels.build(tmp_path / "third", *site, env=machine("third")).build["steps_run"] == 0


def test_no_source_text_leaves_the_machine(kernels, machine, tmp_path):
    source = """
    __global__ void k(float *p) { int unused_trade_secret; *p = 1; }
    static inline int never_called_trade_secret() { return 1; }
    """
    link = "g++ -shared -s k.o -L$CUDA_HOME/lib64 -lcudart -o tiny_ext/lib.so"
    files = {"k.cu": source, "plain.c": "int v;"}
    script = f"{NVCC} -c k.cu; gcc -g -c plain.c; {link}"
    recipe, options = scripted(tmp_path, script, files=files, cuda={})
    options += ["--remote-cache", tmp_path / "shared", "--remote-access=write"]
    own = machine("own")
    assert kernels.build(tmp_path / "dist", *options, recipe=recipe, env=own).code == 0
    cuwheels("cache", "export", tmp_path / "all.tar", env=own)
    shutil.unpack_archive(tmp_path / "all.tar", tmp_path / "exported")

    def holding_it(directory):
        entries = [zstandard.decompress(path.read_bytes()) for path in directory.rglob("*.tar.zst")]
        assert entries
        return sum(b"trade_secret" in entry or b".debug_str" in entry for entry in entries)

    assert holding_it(tmp_path / "own/v1/objects") + holding_it(tmp_path / "own/v1/steps") >= 3
    assert holding_it(tmp_path / "shared") == 0
    assert holding_it(tmp_path / "exported") == 0


@pytest.mark.slow
def test_real_xformers_is_the_same_wherever_it_is_compiled(machine, tmp_path):
    def build(name, *options):
        options = "--archs=9.0", "--out", tmp_path / f"dist-{name}", *options, "--json"
        return cuwheels("build", "xformers", *options, env=machine(name)).build

    local = build("local")
    with serving(site := tmp_path / "site") as url:
        options = "--to", site, "--url", url, "--allow-partial", "--compile-results"
        assert not cuwheels("publish", tmp_path / "dist-local", *options, env=machine("local")).code
        published = build("published", "--remote-cache", url)
    shared = "--remote-cache", tmp_path / "shared"
    shards = [build(f"shard{n}", *shared, f"--shard={n}/3") for n in (1, 2, 3)]
    sharded = build("sharded", *shared)
    with dask_cluster(private_cache(tmp_path / "workers"), 2) as (address, _, _):
        clustered = build("clustered", "--cluster", address)
    runs = json.loads(Path(f"{clustered['wheel']}.report.json").read_text())["runs"]
    assert {built["sha256"] for built in (published, sharded, clustered)} == {local["sha256"]}
    assert published["steps_run"] == 0
    assert sharded["steps_run"] == 0
    assert all(shard["steps_run"] for shard in shards)
    assert any(run["on_cluster"] for run in runs)


def test_a_shard_fails_when_its_own_file_does(kernels, kernels_build, tmp_path):
    recipe = kernels.recipe_with(tmp_path, cuda={"nvcc-flags": ["-Dlaunch_shift=0"]})
    result = kernels.build(tmp_path, "--shard", "2/2", recipe=recipe)
    assert result.code == 1
    assert "shift.cu(5): error" in result.stderr


def test_the_time_limit_stops_a_build_that_would_never_end(kernels, kernels_build, tmp_path):
    (tmp_path / "wait.py").write_text("import time; time.sleep(3600)")
    recipe = kernels.recipe_with(tmp_path, build={"before": "wait.py"})
    result = kernels.build(tmp_path, "--time-limit", "5s", recipe=recipe)
    assert result.code == 75
    assert "time limit of 5s" in result.stderr


def build_on(address, package, out, monkeypatch):
    monkeypatch.setenv(
        "CUWHEELS_CACHE", str(cache_without_steps(out / "cache", package.cache).root)
    )
    options = "--archs=8.0", "--stack", package.stack, "--out", out, "--cluster", address, "--json"
    return subprocess.Popen(command_line("build", package.recipe, *options), stdout=subprocess.PIPE)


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


def test_a_lost_workers_step_runs_on_another(kernels, kernels_build, tmp_path, monkeypatch):
    with dask_cluster(private_cache(tmp_path / "workers"), 2) as (address, _, workers):
        build = build_on(address, kernels, tmp_path, monkeypatch)
        one_at_work(workers).kill()
        sha256, on_cluster = steps_of(build)
    assert sha256 == kernels_build.build["sha256"]
    assert on_cluster == [True] * 4


def test_with_the_cluster_gone_the_build_goes_on(kernels, kernels_build, tmp_path, monkeypatch):
    with dask_cluster(private_cache(tmp_path / "workers"), 1) as (address, scheduler, workers):
        build = build_on(address, kernels, tmp_path, monkeypatch)
        one_at_work(workers).kill()
        scheduler.kill()
        sha256, on_cluster = steps_of(build)
    assert sha256 == kernels_build.build["sha256"]
    assert on_cluster == [False] * 4


@pytest.mark.parametrize(
    ("arguments", "name"), [(["<source>", "-o", "/x/k.cubin"], "k.ptx"), (["<source>"], "../k.ptx")]
)
def test_a_worker_refuses_a_step_that_names_its_files(tiny, arguments, name):
    identity = {"arguments": arguments, "environment": {}}
    inputs = pack_entry("key", {"source": b""})
    task = cluster.Task(tiny.locks().toolchain, "ptxas", "key", identity, {"source": name}, inputs)
    with pytest.raises(ValueError, match=r"differs from the build's|no plain name"):
        cluster.run_task(task)


def test_a_worker_returns_no_cubin_that_was_cut_short(tiny, workspace, monkeypatch):
    monkeypatch.setenv("CUWHEELS_CACHE", str(tiny.cache.root))
    ptx = workspace.host_path("work") / "sent.ptx"
    ptx.with_suffix(".cu").write_text("__global__ void k(int *x) { *x = 1; }")
    workspace.run("nvcc", "nvcc", "-ptx", "-arch=compute_80", "sent.cu")
    step = parse_cuda_step("ptxas", ["-arch=sm_80", str(ptx), "-o", "sent.cubin"])
    key = step_key(tool_digests(workspace.host_path("cuda"))["ptxas"], step.identity())
    inputs = pack_entry(key, {"source": ptx.read_bytes()})
    task = cluster.Task(tiny.locks().toolchain, "ptxas", key, step.identity(), step.names(), inputs)
    assert cluster.run_task(task).entry

    def on_a_full_disk(runner, job, run=cluster._run):
        result = run(runner, job)
        os.truncate(job.argv[-1], 1024)
        return result

    monkeypatch.setattr(cluster, "_run", on_a_full_disk)
    assert cluster.run_task(task).entry is None
