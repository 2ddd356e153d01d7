"""Compare the machine code of a recipe's kernels with that of the package's own build.

Sampled files are built twice: unpatched with plain nvcc and upstream's own flags, and by the
recipe. Every kernel's `.text` section is compared.
"""

import argparse
import fnmatch
import sys
from pathlib import Path

from benchmarks.kernel_report import report_kernels
from benchmarks.measure import Bench
from benchmarks.sampling import SAMPLES, plan_of, with_table
from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import HOST_PLATFORM, PLATFORMS
from cuwheels.plan.catalog import load_recipe
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.diff import machine_code


def kernels_in(path, wanted):
    """The wheel's own code for each wanted kernel. It does not say which file that came from."""
    found = {}
    with open_wheel(path) as wheel:
        for name in fnmatch.filter(wheel.names, "*.so"):
            with wheel.unpacked(name) as file:
                found |= {(target, kernel): code for target, kernel, code in machine_code(file)}
    return {key: found[key[1:]] for key in wanted if key[1:] in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", help="Upstream's files. Default: one of each kind.")
    parser.add_argument("--recipe", choices=SAMPLES, default="flash-attn")
    parser.add_argument("--archs", help="Default: the stack's GPUs.")
    parser.add_argument("--platform", choices=PLATFORMS, default=HOST_PLATFORM.name)
    parser.add_argument(
        "--shared-ptx",
        action="append",
        metavar="GROUP",
        help="Instead, compare the recipe with these groups of targets and with none.",
    )
    parser.add_argument("--wheel", type=Path, help="Take the recipe's kernels from this wheel.")
    arguments = parser.parse_args()
    # flash-attn's default pin has a patch that mends its kernels. The newer one has that upstream.
    pin = next(pin for pin in load_recipe(arguments.recipe).recipe.pin if not pin.unproven)
    platform = PLATFORMS[arguments.platform]
    plan = plan_of(arguments.recipe, arguments.archs, platform=platform, pin=pin)
    cache = Cache.default()
    with Display() as display:
        bench = Bench(arguments.sources or SAMPLES[arguments.recipe], display)
        if arguments.shared_ptx:
            groups = tuple(map(parse_archs, arguments.shared_ptx))
            reference = bench.ours(with_table(plan, "cuda", shared_ptx=()), cache)
            plan = with_table(plan, "cuda", shared_ptx=groups)
        else:
            reference = bench.stock(plan, cache)
        if arguments.wheel:
            ours = kernels_in(arguments.wheel, reference.kernels)
        else:
            ours = bench.ours(plan, cache).kernels
    shared = {target.sm for target in plan.ptx_from}
    if not report_kernels(reference.kernels, ours, shared):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
