"""Show that one flash-attn kernel file is compiled once for a whole matrix.

Upstream's setup.py builds the file for each case in turn, and the device steps that ran are
counted. ccache is left out, so that every step has to be found in the step cache.
"""

import argparse
import re
import sys
from dataclasses import replace

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.compile.layer import Limits
from cuwheels.compile.tally import DEVICE_TOOLS
from cuwheels.inputs.locking import Locker
from cuwheels.machine import usable_cores, usable_memory
from cuwheels.pipeline.compiling import compile_wheel
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.plan import GpuRequest, Plan, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack


def plan_for(archs: str = "8.0", python: str = "3.12", stack: str = DEFAULT_STACK) -> Plan:
    request = GpuRequest(parse_archs(archs), "--archs")
    return make_plan(load_recipe("flash-attn"), load_stack(stack), request, python)


def sm80_steps(plan: Plan, source: str, display: Display) -> list[bool]:
    """Build `source` alone, and say of each of its sm_80 steps whether it was cached."""
    cache = Cache.default()
    locks = Locker(plan.stack_file, cache, display).locks(plan.recipe_file, plan.python)
    runner = start_runner("sandbox", locks.toolchain, cache, display)
    with build_site(plan, locks, runner, cache, display) as site:
        setup = site.host("work") / "src/setup.py"
        other_sources = rf'"csrc/flash_attn/(flash_api\.cpp|src/(?!{re.escape(source)})\w+\.cu)",'
        setup.write_text(re.sub(other_sources, "", setup.read_text()))
        tag = plan.version.partition("+")[2]
        site = site.with_env({"CCACHE_DISABLE": "1", "FLASH_ATTN_LOCAL_VERSION": tag})
        limits = Limits(usable_cores(), usable_memory())
        _, tally = compile_wheel(plan, site, limits, cache, True, display)
    return [r.cached for r in tally.runs if r.tool in DEVICE_TOOLS and r.target.endswith("_80")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="flash_fwd_hdim64_fp16_causal_sm80.cu")
    source = parser.parse_args().source
    cases = {
        "Python 3.13": plan_for(python="3.13"),
        "torch 2.14.1": plan_for(stack="torch2.14.1-cu133"),
        "another version tag": replace(plan_for(), version="2.8.3+another.tag"),
        "a second target": plan_for(archs="8.0 9.0"),
    }
    reused = True
    with Display() as display:
        sm80_steps(plan_for(), source, display)
        for name, plan in cases.items():
            cached = sm80_steps(plan, source, display)
            print(f"{name}: {sum(cached)} of {len(cached)} sm_80 steps reused", flush=True)
            reused &= cached == [True, True]
    return 0 if reused else 1


if __name__ == "__main__":
    sys.exit(main())
