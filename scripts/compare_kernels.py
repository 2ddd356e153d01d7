"""Show that a patched package's kernels keep their machine code under cuwheels.

Sampled files are built twice: unpatched with plain nvcc and upstream's own flags, and patched
through the compile layer. Every kernel's `.text` section is compared.
"""

import argparse
import sys
from pathlib import Path

from sampling import SAMPLES, as_upstream, compile_ours, compile_stock, plan_of, sample_site

from cuwheels.binary.compare import kernel_digests
from cuwheels.binary.symbols import demangle
from cuwheels.cache import Cache
from cuwheels.cli.display import Display


def kernels_by_source(site):
    found = {}
    for path in site.host("work").glob("src/build/temp*/**/*.o"):
        with path.open("rb") as file:
            found[Path(path.name).with_suffix(".cu").name] = kernel_digests(file)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--recipe", choices=SAMPLES, default="flash-attn")
    parser.add_argument("--archs", default="8.0")
    arguments = parser.parse_args()
    plan, cache = plan_of(arguments.recipe, arguments.archs), Cache.default()
    sources = arguments.sources or SAMPLES[arguments.recipe]
    with Display() as display:
        with sample_site(plan, sources, cache, display) as site:
            compile_ours(plan, site, cache, display)
            ours = kernels_by_source(site)
        with sample_site(as_upstream(plan), sources, cache, display) as site:
            display.stage("compile unpatched")
            compile_stock(site, {"NVCC_THREADS": "1"})
            stock = kernels_by_source(site)
    passed = [report(name, stock[name], ours[name]) for name in sources]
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
    # torch's headers bring in CUB, and with it an empty kernel that is never launched.
    return bool(ours) and all(key not in ours and "EmptyKernel" in key[1] for key in differing)


if __name__ == "__main__":
    sys.exit(main())
