"""Planning a release that CI jobs build, and refusing one that would fail at its end."""

import os
from dataclasses import dataclass, replace

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.locker import refuse_unlocked
from cuwheels.plan.plan import Plan, torch_plan
from cuwheels.plan.planner import Request, plan_release
from cuwheels.plan.source_lock import refuse_unpinned
from cuwheels.publish.backends import Backend, SiteBackend
from cuwheels.publish.ci.actions import ActionsRepository
from cuwheels.publish.ci.jobs import MOST_JOBS, CiJob, ci_jobs, publish_arguments, unpublished
from cuwheels.publish.upload import check_writable, read_published


@dataclass(frozen=True)
class ReleaseRun:
    torch: list[CiJob]
    """The jobs that come first, for stacks that build their own torch."""
    packages: list[CiJob]
    publish: list[str]
    """The arguments that `publish` needs; none if there is nothing to build."""
    url: str | None = None
    """That of the repository's Pages."""
    can_attest: bool = False


def preflight_release(request: Request, backend: Backend, hours: float, ctx: Context) -> ReleaseRun:
    """With no recipe named, take all that suit the stack and are pinned."""
    is_in_actions = os.environ.get("GITHUB_ACTIONS") == "true"
    if is_in_actions and isinstance(backend, SiteBackend):
        fix = "Set the variable WHEELS_TARGET to github://OWNER/NAME or hf://OWNER/NAME."
        raise BadInput(f"The workflows cannot publish to {backend.name}.", fix)
    missing = unpublished(plan_release(request, ctx), read_published(backend))
    plans = _pinned(missing, request, ctx)
    run = _jobs_for(plans, request, hours, ctx)
    if is_in_actions:
        run = _in_actions(run, ActionsRepository())
    if plans:
        check_writable(backend, ctx.events)
    return run


def _jobs_for(plans: list[Plan], request: Request, hours: float, ctx: Context) -> ReleaseRun:
    packages = [plan for plan in plans if not plan.recipe.is_torch]
    # Even a published torch is needed beside the packages that are built on it.
    needed = [*filter(None, map(torch_plan, packages)), *(p for p in plans if p.recipe.is_torch)]
    torches = {(plan.stack_file.name, plan.python): plan for plan in needed}
    torch_jobs = ci_jobs(list(torches.values()), request, ctx.limits, hours)
    with_torch = {job.stack for job in torch_jobs}
    package_jobs = [
        replace(job, needs_torch=job.stack in with_torch)
        for job in ci_jobs(packages, request, ctx.limits, hours)
    ]
    count = sum(job.shard is None for job in package_jobs)
    if count > MOST_JOBS:
        message = f"This needs {count} jobs, and GitHub Actions starts {MOST_JOBS} for a matrix."
        raise BadInput(message, "Name fewer recipes or stacks, and add the others to a later run.")
    return ReleaseRun(torch_jobs, package_jobs, publish_arguments(plans))


def _in_actions(run: ReleaseRun, repository: ActionsRepository) -> ReleaseRun:
    """Check the repository's settings, and find the results that each job can resume from."""
    url = repository.pages_url()
    earlier = repository.earlier_results(
        {(job.name, job.stack) for job in run.torch + run.packages}
    )

    def resuming(jobs: list[CiJob]) -> list[CiJob]:
        return [replace(job, earlier=earlier.get((job.name, job.stack))) for job in jobs]

    torch = resuming(run.torch)
    return ReleaseRun(torch, resuming(run.packages), run.publish, url, repository.is_public())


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
