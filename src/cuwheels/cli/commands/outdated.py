"""List newer releases of the recipes' packages, and of a stack's torch and CUDA.

Example: `cuwheels outdated --update`
"""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from cuwheels.authoring.outdated import Update, find_updates
from cuwheels.authoring.update import follow_upstream, move_pins
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.context import Context
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack


def outdated(
    *recipes: options.RecipesArgument,
    stack: options.StackOption = DEFAULT_STACK,
    update: Annotated[
        bool,
        Parameter(
            help="Add a stack like --stack for a new torch, and pin new releases for the newest "
            "stack. With recipes named, move the pins that --stack uses."
        ),
    ] = False,
    json: options.JsonOption = False,
) -> None:
    stack_file = load_stack(stack)
    changes = []
    with Display() as display:
        ctx = Context(events=display)
        of_stack, updates = find_updates(recipes, stack_file, ctx)
        if update and recipes:
            changes = move_pins(recipes, updates, stack_file, ctx)
        elif update:
            changes = follow_upstream(stack_file, [*of_stack, *updates], ctx)
    if json:
        rows = [asdict(each) | {"outdated": each.is_newer} for each in (*of_stack, *updates)]
        show_json({"releases": rows, "changes": changes})
        return
    show_table([("", "pinned", "newest"), *map(_row, (*of_stack, *updates))], indent="")
    for change in changes:
        show(change)
    if not update and any(each.is_newer for each in of_stack):
        torch, cuda = (each.newest if each.is_newer else each.current for each in of_stack)
        show(f"For a stack with those: cuwheels lock --torch {torch} --cuda {cuda}")


def _row(update: Update) -> tuple[str, str, str]:
    newest = update.newest if update.is_newer else "up to date"
    return update.name, update.current, str(newest) if update.newest else "unknown"
