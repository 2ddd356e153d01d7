"""Getting everything that a build and its checks need, so that they can run offline."""

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.inputs.cuda_home import install_cuda
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source import fetch_extra_sources, fetch_source
from cuwheels.inputs.source_locking import with_fixed_sources
from cuwheels.inputs.toolchain import Installer, install_bubblewrap, install_system_libraries
from cuwheels.pipeline.prepare import start_runner
from cuwheels.plan import Plan, torch_plan
from cuwheels.run.runner import RunnerName


def fetch(plan: Plan, runner_name: RunnerName, cache: Cache, events: Events) -> None:
    """Installing fills the package caches, from which any runner's prefixes can be made later."""
    events.stage(f"fetch {plan.name}")
    if torch := torch_plan(plan):
        fetch(torch, runner_name, cache, events)
    plan = with_fixed_sources(plan, cache, events)
    locks = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    fetch_source(plan.recipe.project, plan.pin, cache)
    fetch_extra_sources(plan, cache)
    install_bubblewrap(locks.toolchain, cache)
    install_system_libraries(locks.toolchain, cache)
    install_cuda(locks.toolkit, cache)
    runner = start_runner(runner_name, plan.stack_file, locks.toolchain, cache, events)
    installer = Installer(cache, runner.seen_at)
    installer.tools(locks.toolchain)
    installer.prefix(locks.recipe)
    installer.python(locks.environment("build"))
    installer.python(locks.environment("check"))
