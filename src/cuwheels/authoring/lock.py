"""Locking a stack for some or all recipes, as `cuwheels lock` does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from cuwheels.context import Context
from cuwheels.errors import NoPin, Unresolvable, Unsuited
from cuwheels.model.facts import known_toolkit
from cuwheels.model.platforms import HOST_PLATFORM, Platform
from cuwheels.model.stack import check_stack
from cuwheels.plan.catalog import DEFAULT_STACK, RecipeFile, StackFile, load_stack, recipes_of
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.plan.planner import Request, with_project_matrix
from cuwheels.plan.source_lock import resolve_sources


def lock_recipes(
    recipes: Sequence[RecipeFile],
    stack_file: StackFile | None,
    pythons: Sequence[str],
    platforms: Sequence[Platform],
    with_image: bool,
    ctx: Context,
) -> list[Path]:
    """Lock on `stack_file`, or else on the usual stacks. Return where the locks are."""
    default = stack_file or load_stack(DEFAULT_STACK)
    places = []
    for project in recipes:
        if project.lock_dir is None:
            continue
        matrix = with_project_matrix(Request(pythons=pythons), project)
        listed = [] if stack_file else list(map(load_stack, matrix.stacks))
        for platform, each in product(platforms, listed or [default]):
            lock_stack(each, [project], matrix.pythons, with_image, ctx, platform)
        places.append(project.lock_dir)
    others = [recipe_file for recipe_file in recipes if recipe_file.lock_dir is None]
    if others or not recipes:
        for platform in platforms:
            lock_stack(default, others, pythons, with_image, ctx, platform)
        places.append(default.path)
    return places


def lock_stack(
    stack_file: StackFile,
    recipes: Sequence[RecipeFile],
    pythons: Sequence[str],
    with_image: bool,
    ctx: Context,
    platform: Platform = HOST_PLATFORM,
) -> None:
    """Lock `recipes` and their sources. With none, lock every recipe that suits the stack."""
    stack = stack_file.stack
    pythons = pythons or stack.pythons
    check_stack(stack.on(platform), pythons, known_toolkit(stack.cuda))
    locker = Locker(stack_file, platform, ctx, refresh_stale=True)
    for python in pythons:
        for recipe_file in recipes:
            recipe_file.recipe.check_platform(platform)
            is_pinned = not recipe_file.source or recipe_file.recipe.has_pin(recipe_file.source.pin)
            replace(locker, is_pinned=is_pinned).locks(recipe_file, python)
        if not recipes:
            _lock_suitable_recipes(locker, python)
    for recipe_file in recipes:
        with suppress(NoPin):  # it may be meant for --ref
            resolve_sources(make_plan(recipe_file, stack_file, platform=platform), ctx)
    if with_image:
        # A project keeps the image's lock with its others.
        replace(locker.native, recipe_file=next(iter(recipes), None)).image()


def _lock_suitable_recipes(locker: Locker, python: str) -> None:
    locker.python(python)
    for recipe_file in recipes_of(locker.stack_file):
        try:
            recipe_file.recipe.pin_for(locker.stack_file.stack)
            recipe_file.recipe.check_platform(locker.platform)
            locker.locks(recipe_file, python)
        except (Unsuited, Unresolvable) as error:
            locker.ctx.events.note(f"Not locked: {recipe_file.name} for Python {python}. {error}")
