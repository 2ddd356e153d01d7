"""The later wheels of a matrix are built at the same time, and nothing else about them changes."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest
from support.caches import private_cache
from support.commands import command_line, in_process, wait_until
from support.projects import copy_stack
from support.scripted import scripted

from cuwheels.build import pipeline as build
from cuwheels.context import Context
from cuwheels.plan.catalog import load_recipe, load_stack
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan

# Each build waits until the test lets it go on.
SCRIPT = """
touch waiting
while [ -e waiting ]; do sleep 0.05; done
echo 'int answer = 42;' > answer.c
gcc -c answer.c
od -x answer.o > tiny_ext/answer.txt
"""


class ThreeStacks:
    """One package on three copies of a stack, which need no further download."""

    def __init__(self, directory):
        self.directory = directory
        self.cache = private_cache(directory / "cache")
        self.recipe, self.source = scripted(directory, SCRIPT)
        stack = copy_stack(directory)
        plan = make_plan(load_recipe(str(self.recipe)), load_stack(str(stack)))
        Locker(plan.stack_file, plan.platform, Context(self.cache)).locks(plan.recipe_file, "3.12")
        for name in "abc":
            shutil.copy(stack, directory / f"{name}.toml")
            shutil.copytree(stack.with_suffix(".lock"), directory / f"{name}.lock")

    def arguments(self, out, jobs, stacks="abc"):
        named = [f"--stack={self.directory / name}.toml" for name in stacks]
        options = "--out", self.directory / out, f"--jobs={jobs}", "--json"
        return "build", self.recipe, *self.source, *named, *options

    def waiting(self, count):
        """Wait until that many builds are in their script at once, and return their marks."""

        def marks():
            found = list(self.cache.directory("work").glob("*/build/src/waiting"))
            return found if len(found) == count else None

        return wait_until(marks)

    def release(self, *groups):
        for count in groups:
            for mark in self.waiting(count):
                mark.unlink()

    def build(self, out, jobs, groups, stacks="abc"):
        """Build, and fail unless the builds reach their script in groups of these sizes."""

        def release():
            try:
                self.release(*groups)
            except AssertionError:
                os.kill(os.getpid(), signal.SIGTERM)  # or they would wait for ever
                raise

        env = {"CUWHEELS_CACHE": str(self.cache.root)}
        with mock.patch.dict(os.environ, env), ThreadPoolExecutor(1) as pool:
            released = pool.submit(release)
            result = in_process(*self.arguments(out, jobs, stacks))
            assert result.code == 0, result.stderr
            released.result()
        return result


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    return ThreeStacks(tmp_path_factory.mktemp("matrix"))


def test_later_wheels_overlap_under_one_scheduler_and_keep_their_bytes(matrix):
    with mock.patch.object(build, "compile_layer", wraps=build.compile_layer) as layer:
        result = matrix.build("together", jobs=2, groups=[1, 2])
    builds = result.json["builds"]
    assert [each["stack"] for each in builds] == ["a", "b", "c"]
    _, second, third = (call.args[3].scheduler for call in layer.call_args_list)
    assert second is not None
    assert second is third
    assert "] tiny-ext b py3.12: compile\n" in result.stderr
    assert "] tiny-ext c py3.12: compile\n" in result.stderr
    assert len(set(re.findall("Log: (.*)", result.stderr))) == 3
    report = json.loads(Path(f"{builds[1]['wheel']}.report.json").read_text())
    assert report["cpu_seconds"] > 0

    alone = matrix.build("alone", jobs=1, groups=[1, 1], stacks="bc").json["builds"]
    assert [each["sha256"] for each in builds[1:]] == [each["sha256"] for each in alone]


def test_a_stop_ends_every_build(matrix):
    env = os.environ | {"CUWHEELS_CACHE": str(matrix.cache.root)}
    with subprocess.Popen(command_line(*matrix.arguments("stopped", jobs=2)), env=env) as process:
        try:
            matrix.release(1)
            matrix.waiting(2)
            descendants = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
    assert process.returncode == 75
    assert descendants
    assert [each for each in descendants if is_alive(each)] == []
    assert list(matrix.cache.directory("work").glob("*/")) == []
    assert [path.parent.name for path in matrix.directory.glob("stopped/*/*.whl")] == ["a"]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
