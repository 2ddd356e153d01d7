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
    for source in arguments.sources:
        same = len(stock[source].items() & ours[source].items())
        print(f"{source}: {same} of {len(stock[source] | ours[source])} kernels are identical")
    return 0 if ours == stock and all(stock.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
