"""What a release still lacks, and how to spread it over CI jobs."""

import math
from collections.abc import Iterable

from packaging.version import Version

from cuwheels.machine import ResourceLimits
from cuwheels.plan import Plan
from cuwheels.publish.listing import Listing

# For a recipe that has never been timed.
MINUTES_PER_FILE, FILES = 3, 150
MOST_SHARDS = 20


def unpublished(plans: Iterable[Plan], listing: Listing) -> list[Plan]:
    """The plans that the listing lacks. A yanked wheel counts until a higher build number."""

    def is_published(plan: Plan) -> bool:
        wanted = plan.stack_file.name, plan.recipe.wheel_name, Version(plan.version)
        return any(
            (entry.stack, entry.project, entry.version) == wanted
            and entry.installs_on(plan.platform, plan.python)
            and (entry.build[0] if entry.build else 0) >= plan.build_number
            for entry in listing.wheels
        )

    return [plan for plan in plans if not is_published(plan)]


def ci_jobs(plans: list[Plan], limits: ResourceLimits, hours: float) -> dict[str, object]:
    """Divide plans into CI jobs: one builds a recipe for all Pythons, after any shards."""
    groups: dict[tuple[str, str], list[Plan]] = {}
    for plan in plans:
        groups.setdefault((plan.name, plan.stack_file.name), []).append(plan)
    shards, wheels = [], []
    for (recipe, stack), group in groups.items():
        first, job = group[0], {"recipe": recipe, "stack": stack}
        files = first.recipe.cost.kernel_files or FILES
        minutes = first.cpu_minutes or files * MINUTES_PER_FILE * len(first.targets)
        count = math.ceil(minutes / first.steps_at_once(limits) / (hours * 60))
        count = min(count, files, MOST_SHARDS) if first.targets else 0
        shards += [
            job | {"python": first.python, "shard": f"{number}/{count}"}
            for number in range(1, count + 1)
            if count > 1
        ]
        wheels.append(job | {"python": ",".join(plan.python for plan in group)})
    return {"shards": shards, "wheels": wheels}
