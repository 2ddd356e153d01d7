"""Run the vllm recipe on the sdist of 0.23.0, as far as PyPI has its sources.

The five external projects are left out, and CUTLASS is the one in xformers' sdist. CMake configures
with the recipe's own settings, and sampled CUDA files go through the compile layer. Nothing is
linked.
"""

import re
import sys
from dataclasses import replace

from cuwheels.build import diagnosing
from cuwheels.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.cli.output import Display
from cuwheels.compiler.layer import compile_layer
from cuwheels.context import Context
from cuwheels.fetch.settings import share_settings
from cuwheels.fetch.sources import fetch_source, read_member, unpack_source
from cuwheels.logs.explain import first_error
from cuwheels.model.arch import parse_archs
from cuwheels.model.sources import Pin, SourceChoice
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.prepare import build_workspace
from cuwheels.resolve import resolve_plan
from cuwheels.runners.choose import start_runner

SDIST = Pin(
    version="0.23.0",
    sdist_sha256="760269db3d9611e12e524681df1bca0977d5d2f5fcb4481cc34d33efc4ae7ff5",
)
SAMPLE = ["layernorm_kernels.cu", "moe_align_sum_kernels.cu", "scaled_mm_sm90_int8.cu"]
# Only what vllm reads of CUTLASS's own CMakeLists, which the sdist lacks.
CUTLASS_CMAKE = """\
set(CUTLASS_DIR ${CMAKE_CURRENT_SOURCE_DIR} CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${CUTLASS_DIR}/include CACHE PATH "")
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR ${CUTLASS_DIR}/tools/util/include CACHE PATH "")
"""
# In front of the real cmake, so that setup.py stops once it has configured.
CONFIGURE_ONLY = (
    '#!/bin/sh\n[ "$1" = --build ] && touch {work}/configured && exit 1\nexec {cmake} "$@"\n'
)


def lay_out_sources(work, ctx):
    xformers = load_recipe("xformers").recipe.pin[0]
    unpack_source(fetch_source("xformers", xformers, ctx), (), work / "xformers")
    (work / "sources").mkdir()
    cutlass = (work / "xformers/third_party/cutlass").rename(work / "sources/cutlass")
    (cutlass / "CMakeLists.txt").write_text(CUTLASS_CMAKE)
    for project in (work / "src/cmake/external_projects").iterdir():
        project.write_text("")
    # Its generator needs CUTLASS's Python library, which that sdist lacks too.
    (work / "src/csrc/quantization/machete/generate.py").write_text("")


def configure(workspace):
    work, seen = workspace.host_path("work"), workspace.container_path("work")
    (work / "bin").mkdir()
    cmake = workspace.container_path("python") / "bin/cmake"
    (work / "bin/cmake").write_text(CONFIGURE_ONLY.format(work=seen, cmake=cmake))
    (work / "bin/cmake").chmod(0o755)
    stopping = workspace.with_env({"PATH": f"{seen}/bin:{workspace.env['PATH']}"})
    status = stopping.attempt(workspace.python, "-m", "build", "-wnx", "src")
    if not (work / "configured").exists():
        error = first_error(status.log, status.offset, status.code)
        sys.exit(f"CMake did not configure: {error.text}\nThe full log is {workspace.log}")
    (ninja_file,) = work.glob("src/build/temp*/build.ninja")
    return ninja_file


def main():
    share_settings()
    ctx, request = Context(events=(display := Display())), GpuRequest(parse_archs("9.0"), "--archs")
    plan = make_plan(
        load_recipe("vllm"), load_stack(DEFAULT_STACK), request, None, SourceChoice(SDIST)
    )
    archive = fetch_source("vllm", SDIST, ctx)
    for source in plan.recipe.source:
        ref = re.search(source.ref_pattern, read_member(archive, source.ref_file))
        print(f"{source.name}: {ref[1] if ref else 'not in this version'}")
        assert ref or source.optional
    plan = replace(plan, recipe=plan.recipe.model_copy(update={"source": ()}))
    with display, diagnosing():
        build = resolve_plan(plan, ctx)
        runner = start_runner("auto", plan.stack_file, build.locks.toolchain, ctx)
        with (
            build_workspace(build, runner, ctx) as plain,
            compile_layer(plan, plain, ctx) as (workspace, server),
        ):
            lay_out_sources(workspace.host_path("work"), ctx)
            display.stage("configure")
            ninja_file = configure(workspace)
            objects = re.findall(r"^build (\S+\.cu\.o):", ninja_file.read_text(), re.MULTILINE)
            wanted = sys.argv[1:] or SAMPLE
            sample = [path for path in objects if path.rpartition("/")[2][:-2] in wanted]
            assert len(sample) >= len(wanted), f"vllm compiles only these of them: {sample}"
            display.stage(f"compile {len(sample)} of {len(objects)} CUDA files")
            directory = ninja_file.parent.relative_to(workspace.host_path("work"))
            workspace.run("The sample", "ninja", "-C", directory, *sample)
    for run in server.stats.runs:
        if run.source in wanted and run.tool in ("cicc", "ptxas"):
            cost = f"{run.cpu_seconds:.0f} s, {run.peak_memory / 2**30:.1f} GiB"
            print(f"{run.source}: {run.tool} for {run.target}: {'cached' if run.cached else cost}")


if __name__ == "__main__":
    main()
