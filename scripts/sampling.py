"""Building a few of a package's kernel files with its own setup.py, our way or upstream's."""

import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuwheels.binary.compare import kernel_digests
from cuwheels.binary.symbols import demangle
from cuwheels.cli.options import make_limits
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.machine import usable_cores
from cuwheels.pipeline.compiling import compile_wheels
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack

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


def plan_of(recipe, archs="8.0", python="3.12", stack=DEFAULT_STACK):
    request = archs and GpuRequest(parse_archs(archs), "--archs")
    return make_plan(load_recipe(recipe), load_stack(stack), request, python)


def as_upstream(plan, same_targets=True):
    """With no patch, but for one that only lets the package follow the targets."""
    kept = [p for p in plan.recipe.build.patches if same_targets and "follow-arch-list" in p]
    build = plan.recipe.build.model_copy(update={"patches": tuple(kept)})
    return replace(plan, recipe=plan.recipe.model_copy(update={"build": build}))


@contextmanager
def sample_site(plan, sources, cache, display):
    share_settings()
    locks = Locker(plan.stack_file, cache, display).locks(plan.recipe_file, plan.python)
    runner = start_runner("auto", plan.stack_file, locks.toolchain, cache, display)
    with build_site(plan, locks, runner, cache, display) as site:
        setup = site.host("work") / "src/setup.py"
        setup.write_text(SOURCE_LINE.sub(lambda m: m[0] * (m[1] in sources), setup.read_text()))
        yield site


def compile_ours(plan, site, cache, display):
    """Return the wheels and the tally."""
    return compile_wheels(with_sample_cost(plan, site), site, make_limits(), cache, True, display)


def with_sample_cost(plan, site):
    """So that the progress display counts the sample's steps, and not the package's."""
    listed = SOURCE_LINE.findall((site.host("work") / "src/setup.py").read_text())
    files, whole = sum(name.endswith(".cu") for name in set(listed)), plan.recipe.cost
    minutes = whole.cpu_minutes_per_target * files / whole.kernel_files
    cost = whole.model_copy(update={"kernel_files": files, "cpu_minutes_per_target": minutes})
    return replace(plan, recipe=plan.recipe.model_copy(update={"cost": cost}))


def compile_stock(site):
    """Plain `python -m build`: outside the compile layer, the stand-ins just run their tools."""
    # flash-attn's own four threads a job would take 15 GiB for each core.
    site = site.with_env({"MAX_JOBS": str(usable_cores()), "NVCC_THREADS": "2"})
    site.run("The stock build", site.python, "-m", "build", "-wnx", "src")
    return next(site.host("work").glob("src/dist/*.whl"))


def kernels_by_source(site):
    found = {}
    for path in site.host("work").glob("src/build/temp*/**/*.o"):
        with path.open("rb") as file:
            found[Path(path.name).with_suffix(".cu").name] = kernel_digests(file)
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
