"""Refusing at the start a build that this machine cannot finish."""

import shutil

from cuwheels import machine
from cuwheels.cache import Cache
from cuwheels.errors import BuildFailed
from cuwheels.events import Events
from cuwheels.limits import GIB
from cuwheels.plan import Plan

# Both are the least that any build takes, so that no build that would fit is refused.
FIRST_TOOLCHAIN_GIB, SCRATCH_GIB = 7, 0.25


def check_room(plan: Plan, cache: Cache, events: Events, has_cluster: bool) -> None:
    _check_disk(cache)
    if not has_cluster:
        _check_memory(plan, events)


def _check_disk(cache: Cache) -> None:
    has_downloads = any(any(cache.folder(name).glob("*/*/*")) for name in ("installed", "uv"))
    needed = SCRATCH_GIB if has_downloads else FIRST_TOOLCHAIN_GIB
    if (free := shutil.disk_usage(cache.folder("work")).free / GIB) < needed:
        raise BuildFailed(
            f"The disk of {cache.root} has {free:.1f} GiB free, and this build needs at least "
            f"{needed:g}.",
            "Make room, as with `cuwheels cache prune --to 10G`, or move CUWHEELS_CACHE.",
        )


def _check_memory(plan: Plan, events: Events) -> None:
    """The recipe's figure is for its worst file, and errs on the high side."""
    free, step = machine.usable_memory() / GIB, plan.recipe.cost.step_memory_gib
    problem = f"One compiler for {plan.name} can take {step:g} GiB, and {free:.1f} are free."
    if free < step / 2:
        raise BuildFailed(problem, "Free some memory, raise its limit, or use --cluster.")
    if free < step:
        events.note(f"warning: {problem}")
