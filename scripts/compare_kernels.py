"""Show that flash-attn's kernels keep their machine code under cuwheels.

Sampled files are built twice: unpatched with plain nvcc and upstream's own flags, and patched
through the compile layer. Every kernel's `.text` section is compared.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from flash_sample import compile_sample, flash_plan, sample_site

from cuwheels.binary.compare import kernel_digests
from cuwheels.binary.symbols import demangle
from cuwheels.cli.display import Display
from cuwheels.machine import usable_cores

SAMPLE = [
    "flash_fwd_hdim64_fp16_causal_sm80.cu",
    "flash_fwd_split_hdim64_bf16_causal_sm80.cu",
    "flash_bwd_hdim32_bf16_causal_sm80.cu",
]


def kernels_by_source(site):
    found = {}
    for path in site.host("work").glob("src/build/temp*/**/*.o"):
        with path.open("rb") as file:
            found[Path(path.name).with_suffix(".cu").name] = kernel_digests(file)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=SAMPLE)
    parser.add_argument("--archs", default="8.0")
    arguments = parser.parse_args()
    plan = flash_plan(arguments.archs)
    no_patches = plan.recipe.build.model_copy(update={"patches": ()})
    unpatched = replace(plan, recipe=plan.recipe.model_copy(update={"build": no_patches}))
    with Display() as display:
        with sample_site(plan, arguments.sources, display) as site:
            compile_sample(plan, site, display)
            ours = kernels_by_source(site)
        with sample_site(unpatched, arguments.sources, display) as site:
            display.stage("compile unpatched")
            site = site.with_env({"MAX_JOBS": str(usable_cores()), "NVCC_THREADS": "1"})
            site.run("The stock build", site.python, "-m", "build", "-wnx", "src")
            stock = kernels_by_source(site)
    passed = [report(name, stock[name], ours[name]) for name in arguments.sources]
    return 0 if all(passed) else 1


def report(source, stock, ours):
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
    # torch's headers bring in CUB, and with it an empty kernel that flash-attn never launches.
    return bool(ours) and all(key not in ours and "EmptyKernel" in key[1] for key in differing)


if __name__ == "__main__":
    sys.exit(main())
