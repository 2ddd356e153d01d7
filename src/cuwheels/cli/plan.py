from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter, validators

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.describe import code_name, describe_plan
from cuwheels.cli.display import duration
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.errors import BadInput
from cuwheels.inputs.source_locking import unpinned_sources
from cuwheels.limits import GIB
from cuwheels.machine import Limits
from cuwheels.pipeline import schedule
from cuwheels.plan import Plan
from cuwheels.release.targets import open_target
from cuwheels.release.uploading import published
from cuwheels.spec.archs import Arch


def plan(
    *recipes: str,
    what: What = DEFAULTS,
    every_recipe: options.AllOption = False,
    unpublished: Annotated[
        str | None, Parameter(help="Leave out what this target of `publish` already has.")
    ] = None,
    shard_hours: Annotated[
        float,
        Parameter(
            help="For the JSON's CI jobs: split a build that would take longer here.",
            validator=validators.Number(gt=0),
        ),
    ] = 3,
    json: options.JsonOption = False,
) -> None:
    """Show what would be built, with time and memory estimates.

    Example: `cuwheels plan flash-attn --archs "8.6 9.0"`
    """
    if every_recipe and (recipes or what.env):
        raise BadInput("--all plans every recipe of a stack.", "Name no recipe, and no --env.")
    cache, limits = Cache.default(), options.make_limits()
    if every_recipe:
        plans, skipped = what.every_plan(cache)
    else:
        plans, skipped = what.plans(recipes, what.environment(), cache), []
    if unpublished:
        plans = schedule.unpublished(plans, published(open_target(unpublished)))
    if json:
        builds = [
            describe_plan(each)
            | _estimates(each, limits)
            | {"unpinned": unpinned_sources(each, cache)}
            for each in plans
        ]
        cores = {each.name: _steps_at_once(each, limits) for each in plans}
        jobs = schedule.ci_jobs(plans, cores, shard_hours)
        show_json({"builds": builds, "jobs": jobs, "skipped": list(map(asdict, skipped))})
        return
    for skip in skipped:
        show(str(skip))
    if not plans:
        show("There is nothing to build.")
    for each in plans:
        show(f"{each.name} {each.version} for Python {each.python}, on {each.stack_file.name}")
        show(f"  GPUs from {each.gpu_origin}:")
        show_table([(str(g), _code(t, each)) for g, t in each.served_by.items()], indent="    ")
        at_once, memory = _steps_at_once(each, limits), each.recipe.cost.step_memory_gib
        show(f"  Memory: up to {memory:g} GiB a step, of {limits.memory / GIB:.1f} GiB")
        if at_once < limits.cores:
            show(f"  Memory limits the speed: at worst {at_once} of {limits.cores} cores can work.")
        if each.cpu_minutes:
            show(f"  Time with an empty cache: about {duration(each.cpu_minutes * 60 / at_once)}")
        for note in each.notes:
            show(f"  {note}")
        if unpinned := unpinned_sources(each, cache):
            show(f"  No commit or hash yet for {', '.join(unpinned)}: `cuwheels lock {each.name}`.")


def _code(target: Arch | None, plan: Plan) -> str:
    return (
        code_name(target, plan) + "+PTX" * (target.ptx and bool(plan.targets))
        if target
        else "not served"
    )


def _estimates(plan: Plan, limits: Limits) -> dict[str, object]:
    return {
        "cpu_minutes": plan.cpu_minutes,
        "step_memory_gib": plan.recipe.cost.step_memory_gib,
        "steps_at_once": _steps_at_once(plan, limits),
    }


def _steps_at_once(plan: Plan, limits: Limits) -> int:
    fitting = int(limits.memory / GIB / plan.recipe.cost.step_memory_gib)
    return max(1, min(limits.cores, fitting))
