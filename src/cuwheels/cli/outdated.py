from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.errors import BadInput
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source_locking import with_fixed_sources
from cuwheels.pipeline.updates import Update, move_pin, recipe_update, stack_updates
from cuwheels.plan import make_plan
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack, recipe_names


def outdated(
    *recipes: str,
    stack: options.StackOption = DEFAULT_STACK,
    update: Annotated[
        bool, Parameter(help="Move the named recipes' pins to their newest releases, and relock.")
    ] = False,
    json: options.JsonOption = False,
) -> None:
    """List newer releases of the recipes' packages, and of a stack's torch and CUDA.

    Example: `cuwheels outdated causal-conv1d --update`
    """
    if update and not recipes:
        raise BadInput("--update moves pins.", "Name the recipes to move.")
    cache, stack_file = Cache.default(), load_stack(stack)
    named = [load_recipe(name) for name in recipes or recipe_names()]
    named = [each for each in named if recipes or not each.recipe.is_torch]
    of_stack = [] if recipes else stack_updates(stack_file)
    updates = [recipe_update(recipe_file, cache) for recipe_file in named]
    with Display() as display:
        for recipe_file, found in zip(named, updates, strict=True):
            if update and found.is_newer:
                move_pin(recipe_file, stack_file, str(found.newest), cache)
                display.note(f"Moved {recipe_file.path} to {found.newest}.")
                plan = make_plan(load_recipe(str(recipe_file.path)), stack_file)
                with_fixed_sources(plan, cache, display)
                Locker(stack_file, cache, display, refresh_stale=True).locks(
                    plan.recipe_file, plan.python
                )
    if json:
        rows = [asdict(each) | {"outdated": each.is_newer} for each in (*of_stack, *updates)]
        show_json({"releases": rows})
        return
    show_table([("", "pinned", "newest"), *map(_row, (*of_stack, *updates))], indent="")
    if any(each.is_newer for each in of_stack):
        torch, cuda = (each.newest if each.is_newer else each.current for each in of_stack)
        show(f"For a stack with those: cuwheels lock --torch {torch} --cuda {cuda}")


def _row(update: Update) -> tuple[str, str, str]:
    newest = update.newest if update.is_newer else "up to date"
    return update.name, update.current, str(newest) if update.newest else "unknown"
