"""Fetching everything that a build needs, and laying it out for a runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.inputs.source import fetch_source, unpack_source
from cuwheels.inputs.toolchain import Installer, install_bubblewrap
from cuwheels.plan import Plan
from cuwheels.run.choose import RunnerName, choose_runner
from cuwheels.run.runner import Runner
from cuwheels.run.site import Site, python_site, with_toolchain
from cuwheels.run.workspace import work_folder
from cuwheels.spec.lock import Locks


@dataclass(frozen=True)
class Sites:
    build: Site
    """The toolchain, with the patched source in the work folder's `src`."""
    check: Site
    """Only torch and the wheel's dependencies."""


def start_runner(name: RunnerName, locks: Locks, cache: Cache, events: Events) -> Runner:
    return choose_runner(name, lambda: install_bubblewrap(locks.toolchain, cache), events)


@contextmanager
def prepared(
    plan: Plan, locks: Locks, runner: Runner, log: Path, cache: Cache, events: Events
) -> Iterator[Sites]:
    events.stage("fetch source")
    archive = fetch_source(plan.name, plan.pin, cache)
    with work_folder(plan.name, runner.isolated, cache, events) as work:
        (work / "build").mkdir()
        unpack_source(archive, plan.recipe_file.patches, work / "build/src")
        events.stage("install toolchain")
        installer = Installer(cache, runner.seen_at)
        tools, cuda = installer.tools(locks.toolchain), installer.cuda(locks.toolchain)
        events.stage("install torch")
        build = python_site(runner, work / "build", installer.python(locks, "build"), log)
        check = python_site(runner, work / "check", installer.python(locks, "check"), log)
        yield Sites(with_toolchain(build, tools, cuda).with_env(plan.build_env), check)
