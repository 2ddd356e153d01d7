"""One plan of a batch: resolving it, and then running it in the batch's mode."""

from dataclasses import replace

from cuwheels.build.dist import BuiltWheel
from cuwheels.build.notes import announce, note_rehearsal, note_wheel, warn_of_another_torch
from cuwheels.build.options import QUICK, REAL, REHEARSAL, SHARD, BuildOptions
from cuwheels.build.quick import QuickBuild, build_quickly
from cuwheels.build.real import (
    ensure_wheel,
    up_to_date,
    verify_and_install,
    verify_on_another_python,
)
from cuwheels.build.rehearse import Rehearsal, rehearse
from cuwheels.build.shard import CompiledShard, compile_shard
from cuwheels.compiler.layer import Services
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.plan import Plan, torch_plan
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.plan.source_lock import refuse_unpinned

Result = BuiltWheel | Rehearsal | QuickBuild | CompiledShard


def resolve_task(plan: Plan, options: BuildOptions, ctx: Context, services: Services) -> Build:
    """Announce a plan and lock its inputs. A stack's own torch is built first, if it has one."""
    announce(plan, ctx.events)
    if options.mode == REAL and options.user is None and not plan.platform.is_cross:
        warn_of_another_torch(plan, ctx.events)
    return _resolve(plan, options, ctx, services)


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
    dependency = torch_plan(plan)
    if dependency is None:
        return resolve_plan(plan, ctx)
    ctx.events.note(f"This stack builds its own torch, so that comes first: {dependency.version}")
    torch = _resolve(dependency, options, ctx, services)
    # torch is always built for real and with the cache, whatever the options say.
    for_torch = replace(options, mode=REAL, use_cache=True)
    if options.mode == REHEARSAL and not up_to_date(torch, for_torch):
        raise BadInput(
            f"Rehearsing {plan.name} needs the stack's own torch, which is not built yet.",
            "Build torch first, with the same --stack and --out.",
        )
    return resolve_plan(plan, ctx, ensure_wheel(torch, for_torch, ctx, services).wheel)
