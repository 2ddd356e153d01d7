"""Finding newer releases."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import FetchFailed
from cuwheels.fetch.git import list_tags
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.plan.catalog import RecipeFile, StackFile, load_recipe, recipe_names


@dataclass(frozen=True)
class Update:
    name: str
    current: str
    newest: str | None
    """None if it could not be found out."""

    @property
    def is_newer(self) -> bool:
        # A pin such as 13.3 already takes that release's updates.
        known = len(Version(self.current).release)
        parts = Version(self.newest or "0").release
        if self.name == "cuda":
            return parts[:known] > Version(self.current).release
        return Version(self.newest or "0") > Version(self.current)


def find_updates(
    recipes: Sequence[str], stack_file: StackFile, ctx: Context
) -> tuple[list[Update], list[Update]]:
    """Return the newest torch and CUDA, if no recipe is named, and each recipe's newest release."""
    named = [load_recipe(name) for name in recipes or recipe_names()]
    named = [each for each in named if recipes or not each.recipe.is_torch]
    of_stack = [] if recipes else _stack_updates(stack_file)
    return of_stack, [_recipe_update(recipe_file, ctx) for recipe_file in named]


def _stack_updates(stack_file: StackFile) -> list[Update]:
    stack = stack_file.stack
    return [
        Update("torch", Version(stack.torch).public, _newest_on_index("torch")),
        Update("cuda", stack.cuda, _newest_on_index("cuda-toolkit")),
    ]


def _recipe_update(recipe_file: RecipeFile, ctx: Context) -> Update:
    """Compare a recipe's newest pin with the index, or with git if the index lacks it."""
    pin = max(recipe_file.recipe.pin, key=lambda pin: Version(pin.version))
    newest = _newest_on_index(recipe_file.recipe.project)
    if pin.git and Version(newest or "0") < Version(pin.version):
        newest = None
        with suppress(FetchFailed):
            tag = newest_of(list_tags(pin.git, ctx.cache.directory("tmp")))
            newest = tag and str(Version(tag))
    return Update(recipe_file.name, pin.version, newest)


def _newest_on_index(project: str) -> str | None:
    return newest_of(released_versions(project))
