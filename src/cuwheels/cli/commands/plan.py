"""Show what would be built, with time and memory estimates.

Example: `cuwheels plan flash-attn --archs "8.6 9.0"`
"""

from typing import Annotated

from cyclopts import Parameter

from cuwheels.build.forecast import cached_steps, downloads_of, source_of
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.cli.plan_flags import DEFAULT_PLAN_FLAGS, PlanFlags
from cuwheels.cli.plan_output import (
    code_name,
    describe_plan,
    describe_project,
    plan_notes,
    project_in_words,
)
from cuwheels.cli.project_flags import DEFAULT_PROJECT_FLAGS, ProjectFlags
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Skipped, plan_named, plan_suitable
from cuwheels.plan.source_lock import unpinned_sources
from cuwheels.publish.ci.jobs import ci_jobs, jobs_as_json
from cuwheels.util import GIB, format_duration


def plan(
    *recipes: options.RecipesArgument,
    plan_flags: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    project_flags: ProjectFlags = DEFAULT_PROJECT_FLAGS,
    unpublished: Annotated[
        str | None, Parameter(help="Leave out what this destination of `publish` already has.")
    ] = None,
    shard_hours: options.ShardHoursOption = 3,
    json: options.JsonOption = False,
) -> int:
    if every_recipe and (recipes or plan_flags.env or project_flags.project):
        fix = "Name no recipe, --env or --project."
        raise BadInput("--all plans every recipe of a stack.", fix)
    request = plan_flags.request(recipes)
    project_plan = None
    skipped: list[Skipped] = []
    with Display() as display:
        ctx = Context(events=display)
        if project_flags.project:
            project_plan = project_flags.plan(request, ctx)
            plans = project_plan.plans
        elif every_recipe:
            plans, skipped = plan_suitable(request, ctx)
        else:
            plans = plan_named(request, ctx)
        if unpublished:
            from cuwheels.publish.upload import not_yet_published  # slow to import

            plans = not_yet_published(plans, unpublished, display)
    exit_code = 1 if project_plan and project_plan.has_failure else 0
    if json:
        answer: dict[str, object] = {
            "builds": [describe_plan(each) | estimates(each, ctx) for each in plans],
            "jobs": jobs_as_json(ci_jobs(plans, request, ctx.limits, shard_hours)),
            "skipped": list(map(_describe_skipped, skipped)),
        }
        if project_plan:
            answer["project"] = describe_project(project_plan)
        show_json(answer)
        return exit_code
    if project_plan:
        show("\n".join(project_in_words(project_plan)))
    for skip in skipped:
        show(str(skip))
    if not plans and not exit_code:
        show("There is nothing to build.")
    for each in plans:
        show_plan(each, ctx)
    return exit_code


def _describe_skipped(skipped: Skipped) -> dict[str, str]:
    return {
        "recipe": skipped.recipe,
        "stack": skipped.stack,
        "python": skipped.python,
        "reason": skipped.error.message,
    }


def show_plan(plan: Plan, ctx: Context) -> None:
    show(f"{plan.name} {plan.version} for Python {plan.python}, on {plan.stack_file.name}")
    if plan.platform.is_cross:
        show(f"  Platform: {plan.platform.name}, as a cross build. Its checks run under QEMU.")
    show(f"  Source: {source_of(plan)}")
    show(f"  GPUs from {plan.gpus_from}, and the code that each will run:")
    rows = []
    for gpu, target in plan.served_by.items():
        code = code_name(target, plan) if target else "not served"
        if target and target.ptx and plan.targets:
            code += "+PTX"
        rows.append((str(gpu), code))
    show_table(rows, indent="    ")
    if plan.driver:
        show(f"  Driver: {plan.driver} or later")
    downloads = downloads_of(plan, ctx)
    if downloads:
        size = f"up to about {sum(downloads.values()) / 1e9:.1f} GB"
        show(f"  To download besides the source: {size}, for {', '.join(downloads)}")
    limits = ctx.limits
    memory = plan.recipe.cost.step_memory_gib
    show(f"  Memory: up to {memory:g} GiB a compiler, with {limits.memory / GIB:.1f} GiB free")
    at_once = plan.steps_at_once(limits)
    if at_once < limits.cores:
        show(f"  Memory limits the speed: at worst {at_once} of {limits.cores} cores can work.")
    minutes = plan.cpu_minutes
    if minutes:
        show(f"  Compile time with an empty cache: about {format_duration(minutes * 60 / at_once)}")
    if plan.targets:
        files = plan.recipe.cost.kernel_files
        cached = cached_steps(plan, ctx)
        of_all = ""
        if files:
            of_all = f" of {max(cached, files * plan.steps_per_file)}"
        show(f"  In the cache from earlier builds: {cached}{of_all} steps")
    for note in plan_notes(plan):
        show(f"  {note}")
    unpinned = unpinned_sources(plan, ctx)
    if unpinned:
        show(f"  No commit or hash yet for {', '.join(unpinned)}: `cuwheels lock {plan.name}`.")


def estimates(plan: Plan, ctx: Context) -> dict[str, object]:
    return {
        "cpu_minutes": plan.cpu_minutes,
        "step_memory_gib": plan.recipe.cost.step_memory_gib,
        "steps_at_once": plan.steps_at_once(ctx.limits),
        "source": source_of(plan),
        "driver": plan.driver,
        "download_bytes": sum(downloads_of(plan, ctx).values()),
        "steps_in_cache": cached_steps(plan, ctx),
        "unpinned": unpinned_sources(plan, ctx),
    }
