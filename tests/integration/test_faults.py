"""After any fault there is a clear message and no wheel, and the next run gives the same bytes."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support.caches import copy_results, private_cache
from support.commands import Result, command_line, in_process
from support.http import cutting_short, serving
from support.projects import tiny_index, write_recipe
from support.scripted import FILES
from support.trees import write_files

from cuwheels import machine
from cuwheels.compiler.wrapper.cuda_step import is_cut_short, parse_cuda_step
from cuwheels.util import file_digest


class Trial:
    """Builds in a cache of their own, which starts with the host code already compiled."""

    def __init__(self, package, wheel, directory):
        self.package = package
        self.wheel = wheel
        self.out = directory / "dist"
        self.cache = copy_results(package.cache, private_cache(directory / "cache"))

    def start(self, small=None, size="", out=None):
        """With `small`, that directory is a file system of `size`, which only this build sees."""
        options = "--stack", self.package.stack, "--archs=8.0", "--json", "--out", out or self.out
        command = command_line("build", self.package.recipe, *options)
        if small:
            script = f'mount -t tmpfs -o size={size} small {shlex.quote(str(small))} && exec "$@"'
            command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", *command]
        env = os.environ | {"CUWHEELS_CACHE": str(self.cache.root)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=env, text=True, **pipes)

    def forget_objects(self):
        shutil.rmtree(self.cache.directory("objects"))

    def assert_recovers(self):
        assert not list(self.out.glob("*/*.whl"))
        assert self.is_right(self.start())

    def is_right(self, process):
        return Path(ended(process).build["wheel"]).read_bytes() == self.wheel.read_bytes()


@pytest.fixture
def trial(kernels, kernels_wheel, tmp_path):
    directory = tmp_path / "mes projets (été)"
    directory.mkdir()
    return Trial(kernels, kernels_wheel, directory)


def ended(process):
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    return Result(process.returncode, stdout, stderr)


def wait_for(process, stage):
    assert any(line.endswith(f"] {stage}\n") for line in process.stderr), stage


def test_kill_9_at_each_stage(trial):
    stages = "fetch source", "install toolchain", "install torch", "probe toolchain"
    for stage in (*stages, "compile", "finish", "verify"):
        with trial.start() as process:
            wait_for(process, stage)
            process.kill()
        assert process.returncode == -signal.SIGKILL, stage
    trial.assert_recovers()


def test_a_full_disk_at_the_start_in_the_cache_midway_and_at_the_end(trial):
    def message(process):
        result = ended(process)
        assert result.code == 1
        return result.json["error"]["message"]

    work = trial.cache.directory("work")
    assert "has 0.0 GiB free" in message(trial.start(work, "1m"))

    process = trial.start(work, "300m")
    wait_for(process, "compile")
    with suppress(OSError), Path(f"/proc/{process.pid}/root{work}/filler").open("wb", 0) as filler:
        while filler.write(bytes(2**20)):
            pass
    assert "is full" in message(process)

    trial.out.mkdir(exist_ok=True)
    assert "is full" in message(trial.start(trial.out, "4k"))

    assert "is full" in message(trial.start(trial.cache.directory("steps"), "4k"))
    trial.assert_recovers()


def test_a_download_that_is_cut_short_or_is_another_file(
    kernels, kernels_build, tmp_path, monkeypatch
):
    monkeypatch.setattr("cuwheels.fetch.http.RETRY_PAUSES", ())
    write_files(tmp_path / "tree", FILES | {"build.sh": ""})
    pin = tiny_index(tmp_path / "index", tmp_path / "tree")
    recipe = kernels.recipe_with(tmp_path, pin, cuda={"kernels": "none"})
    (sdist,) = tmp_path.glob("index/*/*.tar.gz")
    content = sdist.read_bytes()
    cache = kernels.cache.directory("sources")

    def build(out, cuts=0):
        with serving(tmp_path / "index", cutting_short(cuts)) as url:
            return kernels.build(tmp_path / out, recipe=recipe, env={"UV_DEFAULT_INDEX": url})

    undisturbed = build("first").build["sha256"]
    stored = cache / f"{file_digest(sdist)}.sdist"
    assert stored.exists()
    stored.write_bytes(b"damaged in the cache")
    assert "Could not download" in build("second", cuts=1).stderr
    sdist.write_bytes(content + bytes(1))
    assert "is pinned" in build("second").stderr
    assert not list(tmp_path.glob("second/*/*"))
    sdist.write_bytes(content)
    assert build("second").build["sha256"] == undisturbed


def test_a_cubin_that_ptxas_cut_short_is_noticed(workspace):
    (workspace.host_path("work") / "short.cu").write_text("__global__ void k(int *x) { *x = 1; }")
    workspace.run("nvcc", "nvcc", "-cubin", "-arch=sm_80", "short.cu")
    cubin = workspace.host_path("work") / "short.cubin"
    assert not is_cut_short(cubin)
    whole = cubin.stat().st_size
    assert whole > 1000
    for size in reversed(range(whole)):
        os.truncate(cubin, size)
        assert is_cut_short(cubin)


@pytest.mark.parametrize("option", ["--create", "--embedded-fatbin"])
def test_a_fatbin_that_was_cut_short_is_not_cached(workspace, monkeypatch, option):
    monkeypatch.chdir(workspace.host_path("work"))
    Path("fat.cu").write_text("__global__ void k(int *x) { *x = 1; }")
    workspace.run("nvcc", "nvcc", "-cubin", "-arch=sm_80", "fat.cu")
    args = [f"{option}=fat.out", "-64", "--image3=kind=elf,sm=80,file=fat.cubin"]
    workspace.run("fatbinary", "fatbinary", *args)
    step = parse_cuda_step("fatbinary", args)
    assert step.collect()
    for size in reversed(range(Path("fat.out").stat().st_size)):
        os.truncate("fat.out", size)
        assert not step.collect()


def test_two_builds_share_a_damaged_cache_while_it_is_pruned(trial, monkeypatch):
    trial.forget_objects()
    (trial.cache.directory("costs") / "tiny-ext.json").write_text("[1]")
    entries = list(trial.cache.directory("steps").glob("*/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    builds = [trial.start(), trial.start()]
    for build in builds:
        wait_for(build, "compile")
    monkeypatch.setenv("CUWHEELS_CACHE", str(trial.cache.root))
    refusal = "another cuwheels uses it"
    assert refusal in in_process("cache", "prune", "--to=0").stderr  # one has only just begun
    while running := [build for build in builds if build.poll() is None]:
        pruned = in_process("cache", "prune", "--to=0")
        if refusal not in pruned.stderr:  # a build lets go of the cache just before it exits
            assert pruned.code == 0
            assert list(trial.out.glob("*/*.whl"))
        with suppress(subprocess.TimeoutExpired):
            running[0].wait(0.2)
    assert [ended(build).build["sha256"] for build in builds] == [file_digest(trial.wheel)] * 2


def test_damaged_objects_are_compiled_again(trial):
    small = [e for e in trial.cache.directory("objects").glob("*/*") if e.stat().st_size < 20_000]
    assert small
    for entry in small:
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    trial.assert_recovers()


def test_too_little_memory_is_refused_at_the_start_and_named_by_plan(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "usable_memory", lambda: 2**31)
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    recipe = write_recipe(tmp_path, tiny.pin, cost={"step-memory-gib": 6})
    refused = tiny.build(tmp_path, recipe=recipe)
    assert refused.code == 1
    assert "fetch source" not in refused.stderr
    assert "can take 6 GiB, and 2.0 are free" in refused.stderr
    assert "Memory limits the speed: at worst 1 of 8" in in_process("plan", recipe).stdout


def test_the_host_runner_refuses_a_cache_with_spaces(kernels, trial):
    result = kernels.build(
        trial.out, "--runner=host", env={"CUWHEELS_CACHE": str(trial.cache.root)}
    )
    assert result.code == 2
    assert "misread its spaces" in result.stderr
