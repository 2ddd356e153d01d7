"""Building a few of a package's kernel files with its own setup.py, our way or upstream's."""

import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuwheels.build.compile import compile_settings, run_package_build
from cuwheels.build.failure import diagnosing
from cuwheels.build.prepare import build_workspace
from cuwheels.compiler.layer import compile_layer
from cuwheels.compiler.remote.store import open_remote, using_remote
from cuwheels.compiler.serving import Services
from cuwheels.envs.runners.choose import start_runner
from cuwheels.fetch.settings import share_settings
from cuwheels.fetch.sources import fetch_source
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.model.sources import Patch, SourceChoice
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.plan import make_plan
from cuwheels.plan.resolve import resolve_plan
from cuwheels.plan.targets import GpuRequest
from cuwheels.wheel.diff import machine_code

# Upstream's files: one of each kind, the quickest first.
SAMPLES = {
    "flash-attn": [
        "flash_fwd_hdim64_fp16_causal_sm80.cu",
        "flash_fwd_split_hdim64_bf16_causal_sm80.cu",
        "flash_bwd_hdim32_bf16_causal_sm80.cu",
    ],
    "causal-conv1d": ["causal_conv1d_update.cu", "causal_conv1d_fwd.cu", "causal_conv1d_bwd.cu"],
    "mamba-ssm": [
        "selective_scan_fwd_bf16.cu",
        "selective_scan_bwd_fp16_real.cu",
        "selective_scan_bwd_fp32_complex.cu",
    ],
    "gsplat": [
        "IntersectTile.cu",
        "ProjectionEWA3DGSFused.cu",
        "ProjectionEWA3DGSPacked.cu",
        "SphericalHarmonicsCUDA.cu",
        "RasterizeToPixels3DGSFwd.cu",
        "RasterizeToPixels3DGSBwd.cu",
    ],
    "torch-scatter": [
        *("scatter.cpp", "scatter_cuda.cu"),  # setup.py makes a library for each of these C++ files
        *("segment_csr.cpp", "segment_csr_cuda.cu"),
        *("segment_coo.cpp", "segment_coo_cuda.cu"),
    ],
}
# Some packages list their files in setup.py, and the others take all that lie in these places.
SOURCE_LINE = re.compile(r'"csrc/(?:\w+/)*(\w+\.(?:cu|cpp))",')
SOURCE_GLOBS = {
    "gsplat": ["gsplat/cuda/csrc/*.cpp", "gsplat/cuda/csrc/*.cu"],
    "torch-scatter": ["csrc/*.cpp", "csrc/cpu/*.cpp", "csrc/cuda/*.cu"],
    "torch-sparse": ["csrc/*.cpp", "csrc/cpu/*.cpp", "csrc/cuda/*.cu"],
    "mmcv": ["mmcv/ops/csrc/pytorch/**/*.cpp", "mmcv/ops/csrc/pytorch/cuda/*.cu"],
}


def upstream_name(source):
    """The file that this one is a part of, if a patch has split it."""
    return re.sub(r"(?<=causal_conv1d_bwd)_\w+", "", source)


def group_name(source):
    """A name that files share if a patch may have split them from one, or joined them."""
    return re.sub(r"_(fp|bf)16(?=\w*_sm80)", "", upstream_name(source))


def plan_of(
    recipe, archs=None, python="3.12", stack=DEFAULT_STACK, platform=HOST_PLATFORM, pin=None
):
    """The same release on every stack, though a newer stack would take a newer one."""
    request = archs and GpuRequest(parse_archs(archs), "--archs")
    recipe_file = load_recipe(recipe)
    source = SourceChoice.of(pin or recipe_file.recipe.pin_for(load_stack(DEFAULT_STACK).stack))
    return make_plan(recipe_file, load_stack(stack), request, python, source, platform=platform)


def as_upstream(plan):
    """With no forced header, and no patch but one that lets fixed targets follow ours."""
    paths = Path(__file__).parent.glob(f"{plan.name}-targets.patch")
    patches = {path.name: Patch(path.name, path.read_bytes()) for path in paths}
    plan = replace(plan, recipe_file=replace(plan.recipe_file, patches=patches))
    env = {name: value for name, value in plan.recipe.build.env.items() if name != "CPPFLAGS"}
    return with_table(plan, "build", patches=tuple(patches), env=env)


def with_table(plan, name, **changes):
    """The plan, with some keys of one of its recipe's tables changed."""
    table = getattr(plan.recipe, name).model_copy(update=changes)
    return replace(plan, recipe=plan.recipe.model_copy(update={name: table}))


@contextmanager
def sample_workspace(plan, sources, ctx):
    """A workspace whose setup.py finds only `sources`, or every file if that is None."""
    share_settings()
    build = resolve_plan(plan, ctx)
    # A container's processes are not our children, so they could not be measured.
    runner = start_runner("sandbox", build.locks, ctx)
    with build_workspace(build, runner, ctx) as workspace:
        if sources is not None:
            _keep_only(sources, workspace.host_path("work") / "src", plan.name)
        yield workspace


def unpack_sample(plan, sources, tree, ctx):
    """The same files as a plain checkout, with no toolchain."""
    share_settings()
    unpack_source(fetch_source(plan.recipe.project, plan.pin, ctx), plan.patches, tree)
    if sources is not None:
        _keep_only(sources, tree, plan.name)


def _keep_only(sources, tree, recipe):
    def kept(line):
        return line[0] if upstream_name(line[1]) in sources else ""

    setup = tree / "setup.py"
    setup.write_text(SOURCE_LINE.sub(kept, setup.read_text()))
    for pattern in SOURCE_GLOBS.get(recipe, []):
        for path in list(tree.glob(pattern)):
            if path.name not in sources:
                path.unlink()


def compile_ours(plan, workspace, ctx, is_rehearsal=False, remote=None):
    """Return the wheels, and what each step cost."""
    settings = compile_settings(plan, has_kernels=not is_rehearsal)
    with (
        diagnosing(),
        using_remote(remote and open_remote(remote, None), ctx.events) as remote_cache,
        compile_layer(settings, workspace, ctx, Services(remote=remote_cache)) as (wrapped, server),
    ):
        ctx.events.stage("compile")
        return run_package_build(plan, wrapped, server, ctx.events, None), server.stats


def compile_stock(plan, workspace, jobs, threads):
    """Plain `python -m build`: outside the compile layer, the wrappers just run their tools."""
    env = {"MAX_JOBS": str(jobs), "NVCC_THREADS": str(threads)}
    standard = plan.recipe.build.cxx_standard
    if standard == 20:  # or nvcc rejects torch's headers
        env["NVCC_APPEND_FLAGS"] = f"-std=c++{standard}"
    with diagnosing():
        command = workspace.python, "-m", "build", "-wnx", "src"
        workspace.with_env(env).run("The stock build", *command)
    return next(workspace.host_path("work").glob("src/dist/*.whl"))


def objects_built_in(workspace):
    """Each object file, by its name in the build directory."""
    build = workspace.host_path("work") / "src/build"
    return {path.relative_to(build): path for path in build.glob("temp*/**/*.o")}


def kernels_built_in(workspace):
    """The machine code of each kernel, by its group of files, its target and its name."""
    kernels = {}
    for path in objects_built_in(workspace).values():
        group = group_name(path.with_suffix(".cu").name)
        with path.open("rb") as file:
            for target, name, code in machine_code(file):
                kernels[group, target, name] = code
    return kernels
