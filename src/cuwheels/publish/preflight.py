"""Planning a release that CI jobs build, and refusing one that would fail at its end."""

import os
import shlex
from dataclasses import dataclass
from typing import cast

from cuwheels.context import Context
from cuwheels.errors import BadInput, needs_extra
from cuwheels.plan import Plan, torch_plan
from cuwheels.planner import Request, plan_named, plan_suitable
from cuwheels.publish.backends import Backend, SiteBackend
from cuwheels.publish.jobs import MOST_JOBS, Job, ci_jobs, publish_arguments, unpublished
from cuwheels.publish.upload import check_writable, read_published
from cuwheels.resolve import refuse_unlocked, refuse_unpinned


@dataclass(frozen=True)
class ReleaseRun:
    torch: dict[str, list[Job]]
    """The jobs that come first, for stacks that build their own torch."""
    packages: dict[str, list[Job]]
    publish: list[str]
    """The arguments that `publish` needs; none if there is nothing to build."""
    url: str | None = None
    """That of the repository's Pages."""
    can_attest: bool = False


def plan_release(request: Request, backend: Backend, hours: float, ctx: Context) -> ReleaseRun:
    """With no recipe named, take all that suit the stack and are pinned."""
    is_in_actions = os.environ.get("GITHUB_ACTIONS") == "true"
    if is_in_actions and isinstance(backend, SiteBackend):
        fix = "Set the variable WHEELS_TARGET to github://OWNER/NAME or hf://OWNER/NAME."
        raise BadInput(f"The workflows cannot publish to {backend.name}.", fix)
    plans = _pinned(unpublished(_plans(request, ctx), read_published(backend)), request, ctx)
    packages = [plan for plan in plans if not plan.recipe.is_torch]
    # Even a published torch is needed beside the packages that are built on it.
    own = [*filter(None, map(torch_plan, packages)), *(p for p in plans if p.recipe.is_torch)]
    torches = list({(plan.stack_file.name, plan.python): plan for plan in own}.values())
    stages = [ci_jobs(stage, request, ctx.limits, hours) for stage in (torches, packages)]
    if (count := len(stages[1]["wheels"])) > MOST_JOBS:
        message = f"This needs {count} jobs, and GitHub Actions starts {MOST_JOBS} for a matrix."
        raise BadInput(message, "Name fewer recipes or stacks, and add the others to a later run.")
    jobs = [job for stage in stages for kind in stage.values() for job in kind]
    for job in jobs:
        job["part"] = str(job.get("shard", "all")).replace("/", "-of-")  # for an artifact's name
        shard = [f"--shard={job['shard']}"] if "shard" in job else []
        job["quoted"] = shlex.join([*cast(list[str], job["arguments"]), *shard])
    for job in (*stages[1]["shards"], *stages[1]["wheels"]):
        job["needs_torch"] = any(plan.stack_file.name == job["stack"] for plan in torches)

    url, can_attest = None, False
    if is_in_actions:
        with needs_extra("github", "A release in GitHub Actions"):
            from cuwheels.publish.actions import ActionsRepository
        repository = ActionsRepository()
        url, can_attest = repository.pages_url(), repository.is_public()
        keys = [(str(job["name"]), str(job["stack"])) for job in jobs]
        earlier = repository.earlier_results(set(keys))
        for job, key in zip(jobs, keys, strict=True):
            job["earlier"] = earlier.get(key)
    if plans:
        check_writable(backend, ctx.events)
    return ReleaseRun(stages[0], stages[1], publish_arguments(plans), url, can_attest)


def _plans(request: Request, ctx: Context) -> list[Plan]:
    if request.recipes:
        return plan_named(request, ctx)
    plans, skipped = plan_suitable(request, ctx)
    for skip in skipped:
        ctx.events.note(str(skip))
    return plans


def _pinned(plans: list[Plan], request: Request, ctx: Context) -> list[Plan]:
    """Refuse a recipe that was named and is not pinned, and leave out any other."""
    kept = []
    for plan in plans:
        try:
            for each in filter(None, [torch_plan(plan), plan]):
                refuse_unpinned(each, ctx)
                refuse_unlocked(each)
            kept.append(plan)
        except BadInput as error:
            if request.recipes:
                raise
            ctx.events.note(f"Skipped {plan.name}, Python {plan.python}: {error} {error.fix}")
    return kept
