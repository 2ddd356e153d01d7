"""`build --all`."""

from collections.abc import Callable
from functools import partial

from cuwheels.cache import Cache
from cuwheels.cli.describe import describe_built, describe_plan
from cuwheels.cli.output import show_error, show_json, show_table
from cuwheels.cli.planning import What
from cuwheels.inputs.environment import Environment
from cuwheels.pipeline.build import Built
from cuwheels.pipeline.build_all import Outcome, build_all
from cuwheels.plan import Plan, make_plan
from cuwheels.spec.catalog import RecipeFile, StackFile


def build_every_recipe(
    what: What,
    environment: Environment | None,
    cache: Cache,
    build_one: Callable[[Plan], Built],
    json: bool,
) -> int:
    what.require_pins()
    what.gpus(environment)  # a mistake here is the command's, and not each recipe's
    matrix = [(s, p) for s in what.stacks(environment) for p in what.pythons(s, environment)]

    def plan_of(stack_file: StackFile, python: str, recipe_file: RecipeFile) -> Plan:
        if recipe_file.recipe.is_torch:  # the others are built against the stack's whole torch
            return make_plan(recipe_file, stack_file, python=python)
        return what.plan(recipe_file, stack_file, python, environment, cache)

    outcomes = []
    try:
        for stack_file, python in matrix:
            for outcome in build_all(stack_file, partial(plan_of, stack_file, python), build_one):
                outcomes.append(outcome)
                if outcome.error and outcome.status == "failed":
                    show_error(outcome.error)
    finally:  # also after a stop, when an early failure has long scrolled away
        if not json:
            show_table([(o.recipe, o.status, _one_line(o)) for o in outcomes], indent="")
    ok = any(o.built for o in outcomes) and all(o.status != "failed" for o in outcomes)
    if json:
        show_json({"ok": ok, "builds": list(map(_describe_outcome, outcomes))})
    return 0 if ok else 1


def _one_line(outcome: Outcome) -> str:
    if outcome.built:
        return ", ".join(wheel.name for wheel in outcome.built.wheels)
    # A line that ends in a colon only announces the cause.
    return str(outcome.error).replace(":\n", ": ", 1).partition("\n")[0]


def _describe_outcome(outcome: Outcome) -> dict[str, object]:
    fields: dict[str, object] = {"recipe": outcome.recipe, "status": outcome.status}
    fields |= describe_plan(outcome.plan) if outcome.plan else {}
    fields |= describe_built(outcome.built) if outcome.built else {}
    error = outcome.error
    return fields | ({"error": {"message": error.message, "fix": error.fix}} if error else {})
