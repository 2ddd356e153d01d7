"""`build --all`."""

from collections.abc import Callable

from cuwheels.cache import Cache
from cuwheels.cli.describe import describe_built, describe_plan
from cuwheels.cli.output import show_error, show_json, show_table
from cuwheels.cli.planning import What
from cuwheels.inputs.environment import Environment
from cuwheels.pipeline.build import Built
from cuwheels.pipeline.build_all import Outcome, build_all
from cuwheels.plan import Plan, check_python_version, make_plan
from cuwheels.spec.catalog import RecipeFile


def build_every_recipe(
    what: What,
    environment: Environment | None,
    cache: Cache,
    build_one: Callable[[Plan], Built],
    json: bool,
) -> int:
    stack_file = what.stack_file(environment)
    python = check_python_version(
        environment.python if environment else what.python or stack_file.stack.pythons[0]
    )
    what.gpus(environment)  # a mistake here must not pass for a reason to skip every recipe

    def plan_of(recipe_file: RecipeFile) -> Plan:
        if recipe_file.recipe.is_torch:  # the others are built against the stack's whole torch
            return make_plan(recipe_file, stack_file, python=python)
        return what.plan(recipe_file, stack_file, environment, cache)

    outcomes = []
    for outcome in build_all(stack_file, plan_of, build_one):
        outcomes.append(outcome)
        if outcome.error and outcome.status == "failed":
            show_error(outcome.error)
    ok = any(o.built for o in outcomes) and all(o.status != "failed" for o in outcomes)
    if json:
        show_json({"ok": ok, "builds": list(map(_describe_outcome, outcomes))})
    else:
        show_table([(o.recipe, o.status, _one_line(o)) for o in outcomes], indent="")
    return 0 if ok else 1


def _one_line(outcome: Outcome) -> str:
    if outcome.built:
        return ", ".join(wheel.name for wheel in outcome.built.wheels)
    return str(outcome.error).partition("\n")[0]


def _describe_outcome(outcome: Outcome) -> dict[str, object]:
    fields: dict[str, object] = {"recipe": outcome.recipe, "status": outcome.status}
    fields |= describe_plan(outcome.plan) if outcome.plan else {}
    fields |= describe_built(outcome.built) if outcome.built else {}
    error = outcome.error
    return fields | ({"error": {"message": error.message, "fix": error.fix}} if error else {})
