from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.build_all import build_every_recipe
from cuwheels.cli.builder import Builder
from cuwheels.cli.describe import describe_built, describe_plan, describe_share
from cuwheels.cli.output import show, show_json
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.cli.running import AS_USUAL, How
from cuwheels.cli.time_limit import stopping_within
from cuwheels.compile.shares import Shard
from cuwheels.errors import BadInput
from cuwheels.inputs.environment import active_python
from cuwheels.plan import Plan


def build(
    *recipes: str,
    what: What = DEFAULTS,
    every_recipe: options.AllOption = False,
    install: Annotated[
        bool, Parameter(help="Install into --env, or else into the active environment.")
    ] = False,
    how: How = AS_USUAL,
    shard: Annotated[
        str | None, Parameter(help="Only compile share I of N into the cache, such as 2/4.")
    ] = None,
    pinned_only: Annotated[
        bool, Parameter(help="Refuse a source that has no commit or hash yet, as a release must.")
    ] = False,
    json: options.JsonOption = False,
) -> int:
    """Build and verify wheels.

    Example: `cuwheels build flash-attn --env .venv/bin/python --install`
    """
    if every_recipe and recipes:
        raise BadInput("--all builds every recipe.", "Name none, or leave it out.")
    if shard is not None and (every_recipe or install or how.no_cache):
        raise BadInput(
            "--shard only fills the cache.", "Leave out --all, --install and --no-cache."
        )
    share = None if shard is None else Shard.parse(shard)
    if install and not what.env:
        if not (active := active_python()):
            raise BadInput("--install needs an environment.", "Activate one, or pass --env PYTHON.")
        what = replace(what, env=str(active))
    with stopping_within(how.time_limit):
        cache, environment = Cache.default(how.offline), what.environment()
        chosen = how.for_pipeline(is_pinned_source=not (what.ref or what.source))
        builder = Builder(replace(chosen, pinned_only=pinned_only), cache, environment, install)
        if every_recipe:
            return build_every_recipe(what, environment, cache, builder.build, json)
        plans = what.plans(recipes, environment, cache)
        results = [describe_plan(plan) | _run(builder, plan, share, json) for plan in plans]
    if json:
        show_json({"ok": True, "builds": results})
    return 0


def _run(builder: Builder, plan: Plan, shard: Shard | None, json: bool) -> dict[str, object]:
    if shard:
        share = builder.compile_shard(plan, shard)
        text = f"{plan.name}: {share.files} of {share.of_files} CUDA files are in the cache."
        fields = describe_share(shard, share)
    else:
        built = builder.build(plan)
        text, fields = "\n".join(map(str, built.wheels)), describe_built(built)
    if not json:
        show(text)
    return fields
