"""A quick build: rebuilding after an edit, straight into an environment, with no checks."""

from dataclasses import dataclass, replace

from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import pipeline
from cuwheels.compiler.server import StepStats
from cuwheels.compiler.serving import Services
from cuwheels.context import Context
from cuwheels.envs.userenv.install import install_with_uv
from cuwheels.plan.resolve import Build


@dataclass(frozen=True)
class QuickBuild:
    stats: StepStats


def build_quickly(
    build: Build, options: BuildOptions, ctx: Context, services: Services
) -> QuickBuild:
    user = options.user
    assert user
    ctx = replace(ctx, cache=replace(ctx.cache, checks_installs=False))
    with pipeline(build, options, ctx, services) as result:
        ctx.events.stage(f"install into {user.executable}")
        install_with_uv(user, result.wheels, ctx)  # pip would take longer than all the rest
    return QuickBuild(result.stats)
