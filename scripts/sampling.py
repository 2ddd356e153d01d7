"""Building a few of a package's kernel files with its own setup.py, our way or upstream's."""

import re
from contextlib import contextmanager
from dataclasses import replace

from cuwheels.build import diagnosing
from cuwheels.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.compiler.layer import compile_layer, other_machines, run_package_build
from cuwheels.compiler.remote import open_remote
from cuwheels.compiler.sample import Sample
from cuwheels.fetch.settings import share_settings
from cuwheels.machine import usable_cores
from cuwheels.model.arch import parse_archs
from cuwheels.model.sources import SourceChoice
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.platforms import DEFAULT_PLATFORM
from cuwheels.prepare import build_workspace
from cuwheels.resolve import resolve_plan
from cuwheels.runners.choose import start_runner
from cuwheels.wheel.diff import kernel_digests
from cuwheels.wheel.symbols import demangle

# One file of each kind, the quickest first.
SAMPLES = {
    "flash-attn": [
        "flash_fwd_hdim64_fp16_causal_sm80.cu",
        "flash_fwd_split_hdim64_bf16_causal_sm80.cu",
        "flash_bwd_hdim32_bf16_causal_sm80.cu",
    ],
    "causal-conv1d": ["causal_conv1d_update.cu", "causal_conv1d_fwd.cu", "causal_conv1d_bwd.cu"],
}
SOURCE_LINE = re.compile(r'"csrc/(?:\w+/)*(\w+\.(?:cu|cpp))",')


def upstream_name(source):
    """The file that this one is a part of, if a patch has split it."""
    return re.sub(r"(?<=causal_conv1d_bwd)_\w+", "", source)


def plan_of(recipe, archs="8.0", python="3.12", stack=DEFAULT_STACK, platform=DEFAULT_PLATFORM):
    """The same release on every stack, though a newer stack would take a newer one."""
    request, recipe_file = archs and GpuRequest(parse_archs(archs), "--archs"), load_recipe(recipe)
    source = SourceChoice.of(recipe_file.recipe.pin_for(load_stack(DEFAULT_STACK).stack))
    return make_plan(recipe_file, load_stack(stack), request, python, source, platform=platform)


def as_upstream(plan, same_targets=True):
    """With no patch, but for one that only lets the package follow the targets."""
    kept = [p for p in plan.recipe.build.patches if same_targets and "follow-arch-list" in p]
    build = plan.recipe.build.model_copy(update={"patches": tuple(kept)})
    return replace(plan, recipe=plan.recipe.model_copy(update={"build": build}))


@contextmanager
def sample_workspace(plan, sources, ctx):
    """A workspace whose setup.py lists only `sources`, or every file if that is None."""
    share_settings()
    build = resolve_plan(plan, ctx)
    # A container's processes are not our children, so they could not be measured.
    runner = start_runner("sandbox", plan.stack_file, build.locks.toolchain, ctx)
    with build_workspace(build, runner, ctx) as workspace:
        setup = workspace.host_path("work") / "src/setup.py"

        def kept(line):
            return line[0] if sources is None or upstream_name(line[1]) in sources else ""

        setup.write_text(SOURCE_LINE.sub(kept, setup.read_text()))
        yield workspace


def compile_ours(plan, workspace, ctx, is_rehearsal=False, remote=None):
    """Return the wheels, and what each step cost."""
    plan = with_sample_cost(plan, workspace)
    rehearsal = Sample(None, plan.recipe.rehearsal) if is_rehearsal else None
    with (
        diagnosing(),
        other_machines(
            None, remote and open_remote(remote, None, True), None, ctx.events
        ) as others,
        compile_layer(plan, workspace, ctx, others=others, rehearsal=rehearsal) as (
            wrapped,
            server,
        ),
    ):
        return run_package_build(plan, wrapped, server, ctx.events), server.stats


def with_sample_cost(plan, workspace):
    """So that the progress display counts the sample's steps, and not the package's."""
    listed = SOURCE_LINE.findall((workspace.host_path("work") / "src/setup.py").read_text())
    files, whole = sum(name.endswith(".cu") for name in set(listed)), plan.recipe.cost
    minutes = whole.cpu_minutes_per_target * files / whole.kernel_files
    cost = whole.model_copy(update={"kernel_files": files, "cpu_minutes_per_target": minutes})
    return replace(plan, recipe=plan.recipe.model_copy(update={"cost": cost}))


def compile_stock(workspace, jobs=None):
    """Plain `python -m build`: outside the compile layer, the wrappers just run their tools."""
    # flash-attn's own four threads a job would take 15 GiB for each core.
    workspace = workspace.with_env({"MAX_JOBS": str(jobs or usable_cores()), "NVCC_THREADS": "2"})
    with diagnosing():
        workspace.run("The stock build", workspace.python, "-m", "build", "-wnx", "src")
    return next(workspace.host_path("work").glob("src/dist/*.whl"))


def kernels_by_source(workspace):
    found = {}
    for path in workspace.host_path("work").glob("src/build/temp*/**/*.o"):
        with path.open("rb") as file:
            source = upstream_name(path.with_suffix(".cu").name)
            found[source] = found.get(source, {}) | kernel_digests(file)
    return found


def same_kernels(source, stock, ours):
    """Print the comparison of one file, and say whether it passed."""
    differing = sorted({key for key, _ in stock.items() ^ ours.items()})
    print(f"{source}: {len(stock.items() & ours.items())} of our {len(ours)} kernels are identical")
    for key in differing:
        how = (
            "differs"
            if key in stock and key in ours
            else "only stock"
            if key in stock
            else "only ours"
        )
        print(f"  {how}: {demangle(key[1])} for {key[0]}")
    # torch's headers bring in CUB, and with it an empty kernel that is never launched.
    return bool(ours) and all(key not in ours and "EmptyKernel" in key[1] for key in differing)
