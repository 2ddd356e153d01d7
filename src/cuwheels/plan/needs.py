"""The packages that a wheel needs in order to run, and that have to be built as well."""

import tempfile
from collections.abc import Collection, Sequence
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.context import Context
from cuwheels.fetch.settings import package_index
from cuwheels.fetch.sources import fetch_source
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.pylock import ResolvedPackage
from cuwheels.model.tags import marker_holds
from cuwheels.plan.lookup import recipe_for_requirement, source_for
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Request, plan_one
from cuwheels.plan.resolve import Build
from cuwheels.plan.source_tree.survey import survey_archive, without_torch
from cuwheels.plan.uv_resolver import resolver_for


def needed_packages(
    build: Build, ctx: Context, planned: Collection[str] = ()
) -> list[ResolvedPackage]:
    """Find what the package requires, directly or not, and no index has a wheel of.

    No index is asked about `planned`, whose sources the user has named.
    """
    plan = build.plan
    wanted = [*plan.recipe.check.needs, *_requirements(build, ctx)]
    locked = build.locks.environment("check").versions
    unmet = [each for each in map(Requirement, wanted) if not _is_met(each, locked, plan)]
    if not (unmet or build.locks.recipe.without_wheels):
        return []
    at_hand = sorted({canonicalize_name(each.name) for each in unmet} & set(planned))
    question = [
        "needs",
        plan.name,
        wanted,
        at_hand,
        plan.python,
        plan.platform.name,
        package_index(),
    ]
    resolve = partial(_resolve, wanted, at_hand, plan, ctx)
    others = ctx.cache.remembered(question, list[ResolvedPackage], resolve)
    return [*(ResolvedPackage(name, None) for name in at_hand), *others]


def plan_need(package: ResolvedPackage, plan: Plan, ctx: Context) -> Plan:
    """Plan a needed package for the same stack, Python and GPUs as `plan`."""
    requirement = package.requirement
    recipe_file = recipe_for_requirement(requirement, ctx, may_be_pure=True)
    source = source_for(recipe_file, requirement, plan.stack, ctx)
    request = Request(platforms=[plan.platform])
    return plan_one(
        request, recipe_file, plan.stack_file, plan.python, plan.gpu_request, ctx, source
    )


def _requirements(build: Build, ctx: Context) -> list[str]:
    """Those that the recipe lists. Another version than its pin may have others."""
    plan = build.plan
    if plan.is_pinned:
        return list(plan.recipe.check.requires)
    archive = fetch_source(plan.recipe.project, build.pin, ctx)
    declared = survey_archive(archive, plan.pin.subdirectory, ctx).metadata.requires
    return without_torch(declared or ())


def _is_met(requirement: Requirement, locked: dict[str, str], plan: Plan) -> bool:
    name = canonicalize_name(requirement.name)
    if comes_with_torch(name) or name in plan.recipe.wheel_names:
        return True
    if not marker_holds(requirement.marker, plan.python, plan.platform.machine):
        return True
    return name in locked and requirement.specifier.contains(locked[name], prereleases=True)


def _resolve(
    wanted: list[str], without: Sequence[str], plan: Plan, ctx: Context
) -> list[ResolvedPackage]:
    ctx.require_network(f"What {plan.name} requires")
    with (
        resolver_for(plan.python, plan.platform, ctx) as resolver,
        tempfile.NamedTemporaryFile("w", suffix=".txt") as excluded,
    ):
        print("torch", *without, *plan.recipe.wheel_names, sep="\n", file=excluded, flush=True)
        packages = resolver.compile(["-", "--excludes", excluded.name], text="\n".join(wanted))
    return [each for each in packages if not each.wheel_for(plan.python, plan.platform)]
