"""Fetching everything that a build needs, and laying it out for a runner."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.inputs.cuda_home import driver_stub, install_cuda
from cuwheels.inputs.git import files_of_export
from cuwheels.inputs.source import fetch_extra_sources, fetch_source, unpack_source
from cuwheels.inputs.toolchain import Installer, install_bubblewrap
from cuwheels.pipeline.image import base_image
from cuwheels.plan import Plan
from cuwheels.run.choose import Runners
from cuwheels.run.runner import Runner, RunnerName
from cuwheels.run.site import Site, python_site, with_toolchain
from cuwheels.run.user_site import fill_user_site
from cuwheels.run.workspace import work_folder
from cuwheels.spec.catalog import StackFile
from cuwheels.spec.lock import Lock, Locks


def start_runner(
    name: RunnerName, stack_file: StackFile, toolchain: Lock, cache: Cache, events: Events
) -> Runner:
    runners = Runners(base_image(stack_file), lambda: install_bubblewrap(toolchain, cache), cache)
    return runners.choose(name, events)


def stub_for(plan: Plan, locks: Locks, cache: Cache) -> Path | None:
    """What links the driver cannot be imported without it, or a stub."""
    return driver_stub(locks.toolkit, cache) if "driver" in plan.recipe.cuda.components else None


def fresh_folder(site: Site, name: str) -> Path:
    """Beside the build's work folder, so that no link that the build left can redirect a write."""
    folder = site.host("work").parent / name
    folder.mkdir()
    return folder


def new_log(name: str, cache: Cache) -> Path:
    return cache.folder("logs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"


@contextmanager
def build_site(
    plan: Plan, locks: Locks, runner: Runner, cache: Cache, events: Events
) -> Iterator[Site]:
    """Yield the toolchain, with the patched source in the work folder's `src`."""
    events.stage("fetch source")
    archive = fetch_source(plan.recipe.project, plan.pin, cache)
    extras = fetch_extra_sources(plan, cache)
    with work_folder(plan.name, runner.isolated, cache, events) as folder:
        work = folder / "build"
        work.mkdir()
        unpack_source(archive, plan.patches, work / "src")
        for name, extra in extras.items():
            unpack_source(extra, (), work / "sources" / name)
        events.stage("install toolchain")
        installer = Installer(cache, runner.seen_at)
        tools, cuda = installer.tools(locks.toolchain), install_cuda(locks.toolkit, cache)
        prefix = installer.prefix(locks.recipe)
        events.stage("install torch")
        python = installer.python(locks.environment("build"))
        site = python_site(runner, work, python, new_log(plan.name, cache))
        fill_user_site(site, plan.python, _repository_files(work / "src", locks))
        events.note(f"Log: {site.log}")
        site = with_toolchain(site, tools, cuda, prefix)
        yield site.with_env(plan.env_in(site.folders(plan.python)))


def _repository_files(source: Path, locks: Locks) -> list[Path] | None:
    """setuptools-scm ships what git tracks, but an export has no git. An sdist has its own list."""
    asks_git = any(p.name == "setuptools-scm" for p in locks.environment("build").packages)
    return files_of_export(source) if asks_git and not (source / "PKG-INFO").exists() else None
