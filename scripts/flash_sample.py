"""A flash-attn tree whose own setup.py builds only a few of the kernel files."""

import re
from contextlib import contextmanager

from cuwheels.cache import Cache
from cuwheels.cli.options import make_limits
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.pipeline.compiling import compile_wheels
from cuwheels.pipeline.prepare import build_site, start_runner
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack


def flash_plan(archs="8.0", python="3.12", stack=DEFAULT_STACK):
    request = GpuRequest(parse_archs(archs), "--archs")
    return make_plan(load_recipe("flash-attn"), load_stack(stack), request, python)


@contextmanager
def sample_site(plan, sources, display):
    share_settings()
    cache = Cache.default()
    locks = Locker(plan.stack_file, cache, display).locks(plan.recipe_file, plan.python)
    runner = start_runner("auto", plan.stack_file, locks.toolchain, cache, display)
    with build_site(plan, locks, runner, cache, display) as site:
        setup = site.host("work") / "src/setup.py"
        source_line = r'"csrc/flash_attn/(?:src/)?(\w+\.(?:cu|cpp))",'
        setup.write_text(re.sub(source_line, lambda m: m[0] * (m[1] in sources), setup.read_text()))
        yield site


def compile_sample(plan, site, display):
    """Return the wheels and the tally."""
    return compile_wheels(plan, site, make_limits(), Cache.default(), True, display)
