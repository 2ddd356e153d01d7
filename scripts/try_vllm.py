"""Run the vllm recipe on the sdist of 0.23.0, as far as PyPI has its sources.

The five external projects are left out, and CUTLASS is the one in xformers' sdist. CMake configures
with the recipe's own settings, and sampled CUDA files go through the compile layer. Nothing is
linked.
"""

import re
import sys
from dataclasses import replace

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.cli.options import make_limits
from cuwheels.compile.layer import compile_layer
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.inputs.source import fetch_source, read_member, unpack_source
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.plan import GpuRequest, Selection, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.spec.pins import Pin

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


def lay_out_sources(work, cache):
    xformers = load_recipe("xformers").recipe.pin[0]
    unpack_source(fetch_source("xformers", xformers, cache), (), work / "xformers")
    (work / "sources").mkdir()
    cutlass = (work / "xformers/third_party/cutlass").rename(work / "sources/cutlass")
    (cutlass / "CMakeLists.txt").write_text(CUTLASS_CMAKE)
    for project in (work / "src/cmake/external_projects").iterdir():
        project.write_text("")
    # Its generator needs CUTLASS's Python library, which that sdist lacks too.
    (work / "src/csrc/quantization/machete/generate.py").write_text("")


def configure(site):
    work, seen = site.host("work"), site.seen("work")
    (work / "bin").mkdir()
    cmake = site.seen("python") / "bin/cmake"
    (work / "bin/cmake").write_text(CONFIGURE_ONLY.format(work=seen, cmake=cmake))
    (work / "bin/cmake").chmod(0o755)
    stopping = site.with_env({"PATH": f"{seen}/bin:{site.env['PATH']}"})
    ended = stopping.attempt(site.python, "-m", "build", "-wnx", "src")
    if not (work / "configured").exists():
        sys.exit(f"CMake did not configure: {ended.error}\nThe full log is {site.log}")
    (ninja_file,) = work.glob("src/build/temp*/build.ninja")
    return ninja_file


def main():
    share_settings()
    cache, request = Cache.default(), GpuRequest(parse_archs("9.0"), "--archs")
    plan = make_plan(
        load_recipe("vllm"), load_stack(DEFAULT_STACK), request, None, Selection(SDIST)
    )
    archive = fetch_source("vllm", SDIST, cache)
    for source in plan.recipe.source:
        ref = re.search(source.ref_pattern, read_member(archive, source.ref_file))
        print(f"{source.name}: {ref[1] if ref else 'not in this version'}")
        assert ref or source.optional
    plan = replace(plan, recipe=plan.recipe.model_copy(update={"source": ()}))
    with Display() as display:
        locks = Locker(plan.stack_file, cache, display).locks(plan.recipe_file, plan.python)
        runner = start_runner("auto", plan.stack_file, locks.toolchain, cache, display)
        with (
            build_site(plan, locks, runner, cache, display) as plain,
            compile_layer(plan, plain, make_limits(), cache) as (site, server),
        ):
            lay_out_sources(site.host("work"), cache)
            display.stage("configure")
            ninja_file = configure(site)
            objects = re.findall(r"^build (\S+\.cu\.o):", ninja_file.read_text(), re.MULTILINE)
            wanted = sys.argv[1:] or SAMPLE
            sample = [path for path in objects if path.rpartition("/")[2][:-2] in wanted]
            assert len(sample) >= len(wanted), f"vllm compiles only these of them: {sample}"
            display.stage(f"compile {len(sample)} of {len(objects)} CUDA files")
            folder = ninja_file.parent.relative_to(site.host("work"))
            site.run("The sample", "ninja", "-C", folder, *sample)
    for run in server.tally.runs:
        if run.source in wanted and run.tool in ("cicc", "ptxas"):
            cost = f"{run.cpu_seconds:.0f} s, {run.peak_memory / 2**30:.1f} GiB"
            print(f"{run.source}: {run.tool} for {run.target}: {'cached' if run.cached else cost}")


if __name__ == "__main__":
    main()
