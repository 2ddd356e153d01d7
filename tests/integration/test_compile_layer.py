"""The compile layer with the real nvcc. The oracle is NVIDIA's toolkit as it ships."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from support.projects import write_recipe

from cuwheels.build.compile import compile_settings
from cuwheels.cache import Cache
from cuwheels.compiler.layer import compile_layer
from cuwheels.context import Context
from cuwheels.fetch import pypi
from cuwheels.model.platforms import HOST_PLATFORM

SOURCE = """
#include "value.h"
#ifndef __CUDA_ARCH__
#include "host_only.h"
int host_value() { return HOST_VALUE; }
#elif __CUDA_ARCH__ == 800
#include "sm80_only.h"
#endif
#ifndef EXTRA
#define EXTRA 0
#endif
namespace { __global__ void fill(float *out) { out[0] = out[1] / VALUE + EXTRA; } }
void launch(float *out) { fill<<<1, 1>>>(out); }
"""
HEADERS = {
    "value.h": "#define VALUE 3\n",
    "host_only.h": "#define HOST_VALUE 3\n",
    "sm80_only.h": "#define EXTRA 3\n",
}
SM80 = "-gencode=arch=compute_80,code=sm_80"
SM90 = "-gencode=arch=compute_90,code=[sm_90,compute_90]"
# What the layer would add by itself, so that plain nvcc can be given the same.
SAME_FLAGS = ("--objdir-as-tempdir", "--frandom-seed=7", "--compress-mode=size")


def compiled(stats):
    """The tools whose results could have come from the cache, but did not."""
    return {r.tool for r in stats.runs if not r.cached} - {"preprocess"}


def nvcc(workspace, *flags, directory="out"):
    output = workspace.host_path("work") / directory / "k.o"
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    source = workspace.container_path("work") / "k.cu"
    stem = workspace.container_path("work") / directory / "k"
    files = ["-MD", "-MF", f"{stem}.d", "-c", source, "-o", f"{stem}.o"]
    workspace.run("nvcc", "nvcc", *flags, *files, cwd=directory)
    return output.read_bytes()


@pytest.fixture
def layered(tiny, workspace, tmp_path):
    """Compile through the layer, into a cache that starts empty; return the object and stats."""
    for name, text in {"k.cu": SOURCE, **HEADERS}.items():
        (workspace.host_path("work") / name).write_text(text)
    cuda = {"line-info": True, "shared-ptx": ["10.0 12.0"]}
    plan = tiny.plan(write_recipe(tmp_path, tiny.pin, cuda=cuda), "8.0 12.0")

    settings = replace(compile_settings(plan), gpus=())  # or it would assemble SM90's PTX for 12.0
    ctx = Context(Cache(tmp_path), jobs=2, memory=2**33)

    def run(*flags, workspace=workspace, env=None, directory="out"):
        with compile_layer(settings, workspace, ctx) as (inside, server):
            return nvcc(inside.with_env(env or {}), *flags, directory=directory), server.stats

    return run


@pytest.fixture(scope="module")
def scratch(tiny):
    """On the cache's file system, where a copy of the toolkit is only hard links."""
    with tempfile.TemporaryDirectory(dir=Cache.default().directory("tmp")) as directory:
        yield Path(directory)


@pytest.fixture(scope="module")
def plain(tiny, workspace, scratch):
    toolkit = tiny.locks().toolchain.pypi["cuda"]
    pypi.install(toolkit, Path(sys.executable), HOST_PLATFORM, tiny.ctx, scratch / "plain")
    return workspace.with_dir("cuda", scratch / "plain/nvidia/cu13")


@pytest.mark.parametrize(
    ("flags", "steps"), [([SM80], 2), ([SM80, SM90, "-lineinfo"], 4), ([SM80, "-rdc=true"], 2)]
)
def test_the_object_is_plain_nvccs_from_any_cache_state(layered, plain, flags, steps):
    expected = nvcc(plain, *flags, *SAME_FLAGS)
    cold, stats = layered(*flags, *SAME_FLAGS)
    assert cold == expected
    assert stats.steps_run == steps
    assert stats.steps_cached == 0
    warm, stats = layered(*flags, *SAME_FLAGS)
    assert warm == expected
    assert stats.steps_cached == steps
    assert compiled(stats) == set()


def test_a_call_that_is_not_understood_runs_unchanged(layered, plain):
    expected = nvcc(plain, SM80, "-G", *SAME_FLAGS)
    for _ in range(2):
        built, stats = layered(SM80, "-G", *SAME_FLAGS)
        assert built == expected
        assert stats.steps_run == 2


def test_a_second_target_in_another_directory_reuses_the_first(layered, plain):
    layered(SM80, *SAME_FLAGS, directory="cpython-312")
    built, stats = layered(SM80, SM90, *SAME_FLAGS, directory="cpython-313")
    assert {run.target for run in stats.runs if run.cached} == {"compute_80", "sm_80"}
    assert built == nvcc(plain, SM80, SM90, *SAME_FLAGS, directory="cpython-313")


@pytest.mark.parametrize(
    ("flags", "again"),
    [
        ([], set()),
        (["-Xcompiler=-g"], {"cudafe++", "cicc", "host"}),
        (["-lineinfo"], {"cicc", "ptxas"}),
    ],
)
def test_another_pythons_directory_compiles_only_what_names_it(layered, plain, flags, again):
    flags = *SAME_FLAGS, SM80, *flags
    layered(*flags, directory="312")
    content, stats = layered(*flags, directory="313")
    assert compiled(stats) == again
    assert content == nvcc(plain, *flags, directory="313")


def test_two_targets_share_one_ptx_where_the_recipe_says_so(layered, plain):
    sm100, sm120 = (f"-gencode=arch=compute_{t},code=sm_{t}" for t in (100, 120))
    assert layered(sm120, *SAME_FLAGS)[1].steps_run == 2
    built, stats = layered(sm100, sm120, *SAME_FLAGS)
    assert stats.steps_run == 1
    assert stats.steps_cached == 2
    assert built == nvcc(plain, sm100, sm120.replace("compute_120", "compute_100"), *SAME_FLAGS)


def test_a_changed_header_misses_whichever_pass_includes_it(layered, plain, workspace):
    objects = {layered(SM80, SM90, *SAME_FLAGS)[0]}
    for name, text in HEADERS.items():
        (workspace.host_path("work") / name).write_text(text.replace("3", "5"))
        built, _ = layered(SM80, SM90, *SAME_FLAGS)
        assert built not in objects, name
        objects.add(built)
    assert built == nvcc(plain, SM80, SM90, *SAME_FLAGS)


def test_a_changed_flag_misses(layered):
    first, _ = layered(SM80)
    fast, stats = layered(SM80, "--use_fast_math")
    assert fast != first
    assert stats.steps_run == 2
    _, stats = layered(SM80, env={"NVCC_APPEND_FLAGS": "-Xptxas -O1"})
    assert stats.steps_run == 1
    assert stats.steps_cached == 1


@pytest.mark.parametrize(
    ("changed", "tool"),
    [
        ("bin/real/ptxas", "ptxas"),
        ("nvvm/bin/real/cicc", "cicc"),
        ("nvvm/libdevice/libdevice.10.bc", "cicc"),
    ],
)
def test_a_changed_tool_misses(layered, workspace, scratch, changed, tool):
    layered(SM80)
    home = scratch / Path(changed).name / workspace.host_path("cuda").name
    shutil.copytree(workspace.host_path("cuda"), home, symlinks=True, copy_function=os.link)
    (home / changed).unlink()
    shutil.copy(workspace.host_path("cuda") / changed, home / changed)
    with (home / changed).open("ab") as file:
        file.write(b"\0" * 4)
    _, stats = layered(SM80, workspace=workspace.with_dir("cuda", home))
    assert [r.tool for r in stats.runs if r.tool in ("cicc", "ptxas") and not r.cached] == [tool]
