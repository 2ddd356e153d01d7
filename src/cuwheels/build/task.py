"""One plan of a batch: resolving it, and then running it in the batch's mode."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheels.build.backend_answers import complete_draft, planned_again
from cuwheels.build.dist import BuiltWheel
from cuwheels.build.ensure_wheel import (
    ensure_wheel,
    up_to_date,
    verify_and_install,
    verify_on_another_python,
)
from cuwheels.build.notes import announce, note_rehearsal, note_wheel, warn_of_another_torch
from cuwheels.build.options import QUICK, REAL, REHEARSAL, SHARD, BuildOptions
from cuwheels.build.quick import QuickBuild, build_quickly
from cuwheels.build.rehearse import Rehearsal, rehearse
from cuwheels.build.shard import CompiledShard, compile_shard
from cuwheels.compiler.serving import Services
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.needs import needed_packages, plan_need
from cuwheels.plan.plan import Plan, torch_plan
from cuwheels.plan.proofs import with_remembered_success
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.plan.source_lock import refuse_unpinned

Result = BuiltWheel | Rehearsal | QuickBuild | CompiledShard


def resolve_task(
    plan: Plan, options: BuildOptions, ctx: Context, services: Services, batch: Sequence[Plan] = ()
) -> Build:
    """Announce a plan and lock its inputs. What it needs is built first, as `batch` plans it."""
    announce(plan, ctx.events)
    if options.mode == REAL and options.user is None and not plan.platform.is_cross:
        warn_of_another_torch(plan, ctx.events)
    build = _resolve(plan, options, ctx, services)
    if not options.mode.checks:
        return build
    return _with_needs(build, options, ctx, services, batch, {plan.name})


def run_task(
    build: Build,
    options: BuildOptions,
    ctx: Context,
    services: Services,
    earlier: BuiltWheel | None = None,
) -> Result:
    """`earlier` is a wheel of this batch whose tags already cover this build's Python."""
    if options.mode == QUICK:
        return build_quickly(build, options, ctx, services)
    if options.mode == SHARD:
        return compile_shard(build, options, ctx, services)
    if options.mode == REHEARSAL:
        rehearsal = rehearse(build, options, ctx, services)
        note_rehearsal(rehearsal, ctx.events)
        return rehearsal
    if earlier:
        built = verify_on_another_python(earlier, build, options, ctx)
    else:
        built = ensure_wheel(build, options, ctx, services)
    note_wheel(built, ctx.events)
    if options.user:
        return verify_and_install(built, build, options.user, options.install, ctx)
    return built


def _resolve(plan: Plan, options: BuildOptions, ctx: Context, services: Services) -> Build:
    if options.pinned_only:
        refuse_unpinned(plan, ctx)
    torch = _own_torch(plan, options, ctx, services)
    if not plan.recipe_file.is_draft:
        return resolve_plan(plan, ctx, torch)
    build = resolve_plan(planned_again(plan, ctx), ctx, torch, refresh_stale=True)
    if complete_draft(build, options, ctx, services):
        return resolve_plan(planned_again(plan, ctx), ctx, torch)
    return build


def _own_torch(plan: Plan, options: BuildOptions, ctx: Context, services: Services) -> Path | None:
    """Build the stack's torch, if that comes from a recipe."""
    dependency = torch_plan(plan)
    if dependency is None:
        return None
    ctx.events.note(f"This stack builds its own torch, so that comes first: {dependency.version}")
    torch = _resolve(with_remembered_success(dependency, ctx), options, ctx, services)
    if options.mode == REHEARSAL and not up_to_date(torch, _for_real(options)):
        raise BadInput(
            f"Rehearsing {plan.name} needs the stack's own torch, which is not built yet.",
            "Build torch first, with the same --stack and --out.",
        )
    return ensure_wheel(torch, _for_real(options), ctx, services).wheel


def _with_needs(
    build: Build,
    options: BuildOptions,
    ctx: Context,
    services: Services,
    batch: Sequence[Plan],
    waiting: set[str],
) -> Build:
    """Build the packages that this one needs to run. `waiting` names those that need this one."""
    plan = build.plan
    planned = {each.recipe.wheel_name: each for each in batch if _is_alike(each, plan)}
    packages = needed_packages(build, ctx, planned)
    needs: dict[str, Path | None] = dict.fromkeys(package.name for package in packages)
    if options.sample is not None:  # a sampled rehearsal imports nothing
        return replace(build, needs=needs)
    for package in packages:
        if package.name in waiting or needs[package.name]:
            continue
        ctx.events.note(
            f"{plan.name} needs {package.name}, which has no wheel, so that comes first."
        )
        needed = planned.get(package.name) or plan_need(package, plan, ctx)
        announce(needed, ctx.events)
        first = _resolve(needed, options, ctx, services)
        first = _with_needs(first, options, ctx, services, batch, {*waiting, package.name})
        needs |= {name: wheel for name, wheel in first.needs.items() if wheel}
        needs[package.name] = ensure_wheel(first, _for_real(options), ctx, services).wheel
    return replace(build, needs=needs)


def _is_alike(plan: Plan, other: Plan) -> bool:
    same_stack = plan.stack_file.path == other.stack_file.path
    return same_stack and (plan.python, plan.platform) == (other.python, other.platform)


def _for_real(options: BuildOptions) -> BuildOptions:
    """What another build needs is built for real and with the cache, whatever the options say."""
    return replace(options, mode=REAL, use_cache=True, sample=None)
