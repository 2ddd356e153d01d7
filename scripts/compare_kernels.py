"""Show that a patched package's kernels keep their machine code under cuwheels.

Sampled files are built twice: unpatched with plain nvcc and upstream's own flags, and patched
through the compile layer. Every kernel's `.text` section is compared.
"""

import argparse
import sys

from sampling import (
    SAMPLES,
    as_upstream,
    compile_ours,
    compile_stock,
    kernels_by_source,
    plan_of,
    same_kernels,
    sample_workspace,
)

from cuwheels.cli.display import Display
from cuwheels.context import Context


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--recipe", choices=SAMPLES, default="flash-attn")
    parser.add_argument("--archs", default="8.0")
    arguments = parser.parse_args()
    plan = plan_of(arguments.recipe, arguments.archs)
    sources = arguments.sources or SAMPLES[arguments.recipe]
    with Display() as display:
        ctx = Context(events=display)
        with sample_workspace(plan, sources, ctx) as workspace:
            compile_ours(plan, workspace, ctx)
            ours = kernels_by_source(workspace)
        with sample_workspace(as_upstream(plan), sources, ctx) as workspace:
            display.stage("compile unpatched")
            compile_stock(workspace)
            stock = kernels_by_source(workspace)
    passed = [same_kernels(name, stock[name], ours[name]) for name in sources]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
