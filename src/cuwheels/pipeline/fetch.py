"""Getting everything that a build and its checks need, so that they can run offline."""

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.inputs.cuda_home import install_cuda
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source import fetch_source
from cuwheels.inputs.toolchain import Installer, install_bubblewrap
from cuwheels.pipeline.prepare import start_runner
from cuwheels.plan import Plan
from cuwheels.run.runner import RunnerName


def fetch(plan: Plan, runner_name: RunnerName, cache: Cache, events: Events) -> None:
    """Installing fills the package caches, from which any runner's prefixes can be made later."""
    events.stage(f"fetch {plan.name}")
    locks = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    fetch_source(plan.name, plan.pin, cache)
    install_bubblewrap(locks.toolchain, cache)
    install_cuda(locks.toolchain, cache)
    runner = start_runner(runner_name, plan.stack_file, locks.toolchain, cache, events)
    installer = Installer(cache, runner.seen_at)
    installer.tools(locks.toolchain)
    installer.python(locks.environment("build"))
    installer.python(locks.environment("check"))
