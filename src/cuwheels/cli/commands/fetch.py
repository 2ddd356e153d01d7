"""Download all that `build --offline` and its checks need, given the same options.

Example: `cuwheels fetch flash-attn --python 3.13`
"""

from cuwheels.build.prepare import prefetch
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.cli.plan_flags import DEFAULT_PLAN_FLAGS, PlanFlags
from cuwheels.context import Context
from cuwheels.plan.planner import plan_named


def fetch(
    *recipes: options.RecipesArgument,
    plan_flags: PlanFlags = DEFAULT_PLAN_FLAGS,
    runner: options.RunnerOption = "auto",
) -> None:
    with Display() as display:
        ctx = Context(events=display)
        for each in plan_named(plan_flags.request(recipes), ctx):
            prefetch(each, runner, ctx)
    show(str(ctx.cache.root))
