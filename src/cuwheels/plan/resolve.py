"""From a plan to a build, with every source and package fixed by its hash."""

from dataclasses import dataclass, field
from pathlib import Path

from cuwheels.context import Context
from cuwheels.model.lock import Locks
from cuwheels.model.sources import Pin, ResolvedRef
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import Plan
from cuwheels.plan.source_lock import resolve_sources
from cuwheels.util import code_digest, json_digest


@dataclass(frozen=True)
class Build:
    """A plan with its sources, locks and torch resolved."""

    plan: Plan
    pin: Pin
    """The plan's, with a commit even if the recipe gave only a tag."""
    extra_sources: dict[str, ResolvedRef]
    locks: Locks
    needs: dict[str, Path | None] = field(default_factory=dict)
    """The packages that it needs to run, and that no index has a wheel of. Each has the wheel that
    was built for it, unless this build runs no smoke test."""

    @property
    def needed_wheels(self) -> list[Path]:
        return [wheel for wheel in self.needs.values() if wheel]

    def inputs_digest(self) -> str:
        """The digest of everything that decides the wheel and its checks."""
        plan = self.plan
        locks = self.locks
        inputs = {
            "recipe": plan.recipe_digest,
            "sources": repr([plan.source, self.pin, self.extra_sources]),
            "stack": [plan.stack_file.name, repr(plan.stack)],
            "wheel": [plan.version, plan.python, plan.build_number, plan.added_requirements],
            "pythons": repr([locks.base, locks.native]),
            # Not by repr: a new lock's tables are in another order once it is read back.
            "locks": [locks.toolchain.model_dump(), locks.recipe.model_dump()],
            "code": code_digest(),
        }
        return json_digest(inputs)


def resolve_plan(
    plan: Plan, ctx: Context, built_torch: Path | None = None, refresh_stale: bool = False
) -> Build:
    """Read the plan's locks. Those that are missing are made, and saved."""
    pin, extra_sources = resolve_sources(plan, ctx)
    locker = Locker(
        plan.stack_file, plan.platform, ctx, refresh_stale, built_torch, is_pinned=plan.is_pinned
    )
    return Build(plan, pin, extra_sources, locker.locks(plan.recipe_file, plan.python))
