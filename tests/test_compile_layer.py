"""The compile layer with the real nvcc. The oracle is NVIDIA's toolkit as it ships."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import write_recipe

from cuwheels.cache import Cache
from cuwheels.compile.layer import compile_layer
from cuwheels.inputs import pypi
from cuwheels.machine import Limits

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


def compiled(tally):
    """The tools whose results could have come from the cache, but did not."""
    return {r.tool for r in tally.runs if not r.cached} - {"preprocess", "fatbinary"}


def nvcc(site, *flags, folder="out"):
    output = site.host("work") / folder / "k.o"
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    source = site.seen("work") / "k.cu"
    stem = site.seen("work") / folder / "k"
    files = ["-MD", "-MF", f"{stem}.d", "-c", source, "-o", f"{stem}.o"]
    site.run("nvcc", "nvcc", *flags, *files, folder=folder)
    return output.read_bytes()


@pytest.fixture
def layered(tiny, site, tmp_path):
    """Compile through the layer, into a cache that starts empty; return the object and tally."""
    for name, text in {"k.cu": SOURCE, **HEADERS}.items():
        (site.host("work") / name).write_text(text)
    cuda = {"line-info": True, "shared-ptx": ["10.0 12.0"]}
    plan = tiny.plan(write_recipe(tmp_path, tiny.pin, cuda=cuda), "8.0 12.0")

    def run(*flags, site=site, env=None, folder="out"):
        with compile_layer(plan, site, Limits(2, 2**33), Cache(tmp_path)) as (inside, server):
            return nvcc(inside.with_env(env or {}), *flags, folder=folder), server.tally

    return run


@pytest.fixture(scope="module")
def scratch(tiny):
    """On the cache's file system, where a copy of the toolkit is only hard links."""
    with tempfile.TemporaryDirectory(dir=Cache.default().folder("tmp")) as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def plain(tiny, site, scratch):
    toolkit = tiny.locks().toolchain.pypi["cuda"]
    pypi.install(toolkit, Path(sys.executable), tiny.cache, scratch / "plain")
    return site.with_folder("cuda", scratch / "plain/nvidia/cu13")


@pytest.mark.parametrize(
    ("flags", "steps"), [([SM80], 2), ([SM80, SM90, "-lineinfo"], 4), ([SM80, "-rdc=true"], 2)]
)
def test_the_object_is_plain_nvccs_from_any_cache_state(layered, plain, flags, steps):
    expected = nvcc(plain, *flags, *SAME_FLAGS)
    cold, tally = layered(*flags, *SAME_FLAGS)
    assert cold == expected
    assert (tally.steps_run, tally.steps_cached) == (steps, 0)
    warm, tally = layered(*flags, *SAME_FLAGS)
    assert warm == expected
    assert tally.steps_cached == steps
    assert compiled(tally) == set()


def test_a_call_that_is_not_understood_runs_unchanged(layered, plain):
    expected = nvcc(plain, SM80, "-G", *SAME_FLAGS)
    for _ in range(2):
        built, tally = layered(SM80, "-G", *SAME_FLAGS)
        assert (built == expected, tally.steps_run) == (True, 2)


def test_a_second_target_in_another_folder_reuses_the_first(layered, plain):
    layered(SM80, *SAME_FLAGS, folder="cpython-312")
    built, tally = layered(SM80, SM90, *SAME_FLAGS, folder="cpython-313")
    assert {run.target for run in tally.runs if run.cached} == {"compute_80", "sm_80"}
    assert built == nvcc(plain, SM80, SM90, *SAME_FLAGS, folder="cpython-313")


@pytest.mark.parametrize(
    ("flags", "again"),
    [
        ([], set()),
        (["-Xcompiler=-g"], {"cudafe++", "cicc", "host"}),
        (["-lineinfo"], {"cicc", "ptxas"}),
    ],
)
def test_another_pythons_folder_compiles_only_what_names_it(layered, plain, flags, again):
    flags = *SAME_FLAGS, SM80, *flags
    layered(*flags, folder="312")
    content, tally = layered(*flags, folder="313")
    assert compiled(tally) == again
    assert content == nvcc(plain, *flags, folder="313")


def test_two_targets_share_one_ptx_where_the_recipe_says_so(layered, plain):
    sm100, sm120 = (f"-gencode=arch=compute_{t},code=sm_{t}" for t in (100, 120))
    assert layered(sm120, *SAME_FLAGS)[1].steps_run == 2
    built, tally = layered(sm100, sm120, *SAME_FLAGS)
    assert (tally.steps_run, tally.steps_cached) == (1, 2)
    assert built == nvcc(plain, sm100, sm120.replace("compute_120", "compute_100"), *SAME_FLAGS)


def test_a_changed_header_misses_whichever_pass_includes_it(layered, plain, site):
    objects = {layered(SM80, SM90, *SAME_FLAGS)[0]}
    for name, text in HEADERS.items():
        (site.host("work") / name).write_text(text.replace("3", "5"))
        built, _ = layered(SM80, SM90, *SAME_FLAGS)
        assert built not in objects, name
        objects.add(built)
    assert built == nvcc(plain, SM80, SM90, *SAME_FLAGS)


def test_a_changed_flag_misses(layered):
    first, _ = layered(SM80)
    fast, tally = layered(SM80, "--use_fast_math")
    assert (fast != first, tally.steps_run) == (True, 2)
    _, tally = layered(SM80, env={"NVCC_APPEND_FLAGS": "-Xptxas -O1"})
    assert (tally.steps_run, tally.steps_cached) == (1, 1)


@pytest.mark.parametrize(
    ("changed", "tool"),
    [
        ("bin/real/ptxas", "ptxas"),
        ("nvvm/bin/real/cicc", "cicc"),
        ("nvvm/libdevice/libdevice.10.bc", "cicc"),
    ],
)
def test_a_changed_tool_misses(layered, site, scratch, changed, tool):
    layered(SM80)
    home = scratch / Path(changed).name / site.host("cuda").name
    shutil.copytree(site.host("cuda"), home, symlinks=True, copy_function=os.link)
    (home / changed).unlink()
    shutil.copy(site.host("cuda") / changed, home / changed)
    with (home / changed).open("ab") as file:
        file.write(b"\0" * 4)
    _, tally = layered(SM80, site=site.with_folder("cuda", home))
    assert [r.tool for r in tally.runs if r.tool in ("cicc", "ptxas") and not r.cached] == [tool]
