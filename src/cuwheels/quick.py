"""Rebuilding after an edit, straight into an environment, with no check and no wheel kept."""

from cuwheels.build import BuildOptions, building_in, finish, start_build
from cuwheels.compiler.layer import compile_layer, run_package_build
from cuwheels.compiler.server import StepStats
from cuwheels.context import Context
from cuwheels.resolve import Build
from cuwheels.userenv.environment import UserEnv, install_with_uv


def build_into(user: UserEnv, build: Build, options: BuildOptions, ctx: Context) -> StepStats:
    plan, runner = build.plan, start_build(build, options, ctx)
    with building_in(build, runner, options, ctx) as workspace:
        with compile_layer(plan, workspace, ctx, options.use_cache) as (wrapped, server):
            raw = run_package_build(plan, wrapped, server, ctx.events, probes=False)
        wheels = finish(raw, build, workspace, ctx)
        ctx.events.stage(f"install into {user.executable}")
        install_with_uv(user, wheels, ctx)  # pip alone would take longer than all the rest
    return server.stats
