"""What a release still lacks, and how to spread it over CI jobs."""

import math
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from packaging.version import Version

from cuwheels.build.sharding import Shard
from cuwheels.machine import ResourceLimits
from cuwheels.model.listing import Listing
from cuwheels.plan.catalog import argument_for
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Request

# For a recipe that has never been timed.
MINUTES_PER_FILE = 3
FILES = 150
MOST_SHARDS = 20
MOST_JOBS = 256  # in a matrix of GitHub Actions


@dataclass(frozen=True)
class CiJob:
    name: str
    """With the stack, this tells the job and its artifacts from all others."""
    recipe: str
    platform: str
    stack: str
    python: str
    """The versions, joined by commas."""
    arguments: list[str]
    """With these, `cuwheels build` plans just this job's wheels."""
    shard: Shard | None = None
    needs_torch: bool = False
    """An earlier job builds its stack's torch."""
    earlier: dict[str, object] | None = None
    """The run and the artifacts that hold its latest compile results."""

    def as_json(self) -> dict[str, object]:
        fields = asdict(self)
        del fields["shard"]
        if self.shard is None:
            return fields | {"part": "all", "quoted": shlex.join(self.arguments)}
        return fields | {
            "shard": str(self.shard),
            "part": f"{self.shard.number}-of-{self.shard.count}",  # for an artifact's name
            "quoted": shlex.join([*self.arguments, f"--shard={self.shard}"]),
        }


def jobs_as_json(jobs: Sequence[CiJob]) -> dict[str, list[dict[str, object]]]:
    return {
        "shards": [job.as_json() for job in jobs if job.shard],
        "wheels": [job.as_json() for job in jobs if not job.shard],
    }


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


def ci_jobs(
    plans: list[Plan], request: Request, limits: ResourceLimits, hours: float
) -> list[CiJob]:
    """Divide plans into CI jobs: one builds a recipe for all Pythons, after any shards."""
    groups: dict[tuple[str, str], list[Plan]] = {}
    for plan in plans:
        groups.setdefault((_job_name(plan), plan.stack_file.name), []).append(plan)
    wanted = [_shards_for(group[0], limits, hours) for group in groups.values()]
    share = min(1, MOST_JOBS / max(1, sum(wanted)))
    jobs = []
    for group, shards in zip(groups.values(), wanted, strict=True):
        count = int(shards * share)
        if count > 1:
            first = _job(group[:1], request)
            jobs += [replace(first, shard=Shard(n, count)) for n in range(1, count + 1)]
        jobs.append(_job(group, request))
    return jobs


def publish_arguments(plans: list[Plan]) -> list[str]:
    """What `publish` has to be told about the wheels of these plans."""
    words = {f"--recipe={_recipe_argument(plan)}" for plan in plans}
    words |= {f"--stack={argument_for('stack', plan.stack_file.path)}" for plan in plans}
    is_partial = any(plan.gpu_origin != "stack" for plan in plans)
    if is_partial:
        return [*sorted(words), "--allow-partial"]
    return sorted(words)


def _recipe_argument(plan: Plan) -> str:
    """A draft is on this machine alone, so another makes it again from the requirement."""
    if plan.requirement and plan.recipe_file.is_draft:
        return plan.requirement
    return argument_for("recipe", plan.recipe_file.path)


def _shards_for(plan: Plan, limits: ResourceLimits, hours: float) -> int:
    files = plan.recipe.cost.kernel_files or FILES
    minutes = plan.cpu_minutes or files * MINUTES_PER_FILE * len(plan.targets)
    count = math.ceil(minutes / plan.steps_at_once(limits) / (hours * 60))
    if plan.targets and count > 1:
        return min(count, files, MOST_SHARDS)
    return 0


def _job_name(plan: Plan) -> str:
    return plan.name + plan.platform.suffix


def _job(plans: list[Plan], request: Request) -> CiJob:
    plan = plans[0]
    pythons = ",".join(each.python for each in plans)
    options: dict[str, object] = {
        "stack": argument_for("stack", plan.stack_file.path),
        "python": pythons,
        "platform": plan.platform.name if plan.platform.suffix else None,
        "archs": " ".join(map(str, plan.served_by)) if plan.gpu_origin != "stack" else None,
        "variant": plan.variant,
        "build-number": plan.build_number,
    }
    if not plan.requirement and (not plan.is_pinned or (request.ref and plan.source.label)):
        # By its commit, so that every job builds the same one even if a branch moves.
        if plan.source.directory:
            options["source"] = plan.source.directory
        elif plan.source.location:  # never the release of the same version
            options["ref"] = plan.pin.identity
        else:
            options["ref"] = plan.pin.commit or request.ref or plan.pin.version
    arguments = [f"--{name}={value}" for name, value in options.items() if value]
    return CiJob(
        name=_job_name(plan),
        recipe=plan.name,
        platform=plan.platform.name,
        stack=plan.stack_file.name,
        python=pythons,
        arguments=[plan.requirement or argument_for("recipe", plan.recipe_file.path), *arguments],
    )
