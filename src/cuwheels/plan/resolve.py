"""From a plan to a build, with every source and package fixed by its hash."""

import os
from dataclasses import dataclass
from pathlib import Path

from cuwheels.context import Context
from cuwheels.model.lock import Locks
from cuwheels.model.sources import Pin, ResolvedRef
from cuwheels.plan.catalog import PACKAGE_DIR
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import Plan
from cuwheels.plan.source_lock import resolve_sources
from cuwheels.util import file_digest, json_digest


@dataclass(frozen=True)
class Build:
    """A plan with its sources, locks and torch resolved."""

    plan: Plan
    pin: Pin
    """The plan's, with a commit even if the recipe gave only a tag."""
    extra_sources: dict[str, ResolvedRef]
    locks: Locks

    def inputs_digest(self) -> str:
        """The digest of everything that decides the wheel and its checks."""
        plan = self.plan
        locks = self.locks
        inputs = {
            "recipe": repr([plan.recipe, plan.patches, plan.recipe_file.scripts]),
            "sources": repr([plan.source, self.pin, self.extra_sources]),
            "stack": [plan.stack_file.name, repr(plan.stack)],
            "wheel": [plan.version, plan.python, plan.build_number, plan.added_requirements],
            "pythons": repr([locks.base, locks.native]),
            # Not by repr: a new lock's tables are in another order once it is read back.
            "locks": [locks.toolchain.model_dump(), locks.recipe.model_dump()],
            "code": [file_digest(path) for path in _code_files()],
        }
        return json_digest(inputs)


def resolve_plan(
    plan: Plan, ctx: Context, built_torch: Path | None = None, refresh_stale: bool = False
) -> Build:
    """Read the plan's locks. Those that are missing are made, and saved."""
    pin, extra_sources = resolve_sources(plan, ctx)
    locker = Locker(plan.stack_file, plan.platform, ctx, refresh_stale, built_torch)
    return Build(plan, pin, extra_sources, locker.locks(plan.recipe_file, plan.python))


def _code_files() -> list[Path]:
    """List cuwheels' code and tables. A recipe or stack counts only for the builds that use it."""
    files = []
    for directory, subdirectories, names in os.walk(PACKAGE_DIR):
        subdirectories[:] = set(subdirectories) - {"data", "__pycache__"}
        files += [Path(directory, name) for name in names]
    return sorted(files)
