"""Building every recipe of a stack, past any failure that the others do not depend on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput, CuwheelsError, Stopped, Unsuited
from cuwheels.pipeline.build import Built
from cuwheels.plan import Plan
from cuwheels.spec.catalog import RecipeFile, StackFile, load_recipe, recipe_names


@dataclass(frozen=True)
class Outcome:
    recipe: str
    status: Literal["built", "up to date", "failed", "skipped"]
    plan: Plan | None = None
    built: Built | None = None
    error: CuwheelsError | None = None


def recipes_of(stack_file: StackFile) -> list[RecipeFile]:
    """Every recipe, after those that it depends on. torch is there only if the stack builds it."""
    found = {r.name: r for r in map(load_recipe, recipe_names()) if not r.recipe.is_torch}
    needs = {
        name: [canonicalize_name(followed.name) for followed in recipe_file.follows]
        for name, recipe_file in found.items()
    }
    try:
        ordered = [found[name] for name in TopologicalSorter(needs).static_order() if name in found]
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise BadInput(f"Recipes follow each other: {circle}.", "Correct wheel.follows.") from None
    return [*filter(None, [stack_file.torch_recipe()]), *ordered]


def build_all(
    stack_file: StackFile, plan_of: Callable[[RecipeFile], Plan], build: Callable[[Plan], Built]
) -> Iterator[Outcome]:
    """A recipe that cannot be planned, for want of a pin or a GPU, is skipped."""
    no_torch = None
    for recipe_file in recipes_of(stack_file):
        if no_torch:
            yield Outcome(recipe_file.name, "skipped", error=no_torch)
            continue
        outcome = _attempt(recipe_file, plan_of, build)
        if recipe_file.recipe.is_torch and not outcome.built:
            no_torch = CuwheelsError("It needs the stack's torch.", "Get that built first.")
        yield outcome


def _attempt(
    recipe_file: RecipeFile, plan_of: Callable[[RecipeFile], Plan], build: Callable[[Plan], Built]
) -> Outcome:
    name = recipe_file.name
    try:
        plan = plan_of(recipe_file)
    except BadInput as error:
        return Outcome(name, "skipped" if isinstance(error, Unsuited) else "failed", error=error)
    try:
        built = build(plan)
    except Stopped:
        raise
    except CuwheelsError as error:
        return Outcome(name, "failed", plan, error=error)
    return Outcome(name, "up to date" if built.up_to_date else "built", plan, built)
