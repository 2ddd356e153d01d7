"""Finding newer releases, and moving a recipe's pin to one."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from tomlkit.items import AoT

from cuwheels.catalog import (
    RecipeFile,
    StackFile,
    is_installed_file,
    load_recipe,
    read_saved_text,
    recipe_names,
)
from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.git import list_tags
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.fetch.sources import download_sdist, fetch_source, store_ref, unpack_source
from cuwheels.files import write_atomically
from cuwheels.model.sources import Pin
from cuwheels.plan import make_plan
from cuwheels.resolve import resolve_plan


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
    recipes: Sequence[str], stack_file: StackFile, move_pins: bool, ctx: Context
) -> tuple[list[Update], list[Update]]:
    """Return the newest torch and CUDA, if no recipe is named, and each recipe's newest release."""
    named = [load_recipe(name) for name in recipes or recipe_names()]
    named = [each for each in named if recipes or not each.recipe.is_torch]
    of_stack = [] if recipes else _stack_updates(stack_file)
    updates = [_recipe_update(recipe_file, ctx) for recipe_file in named]
    for recipe_file, update in zip(named, updates, strict=True):
        if move_pins and update.is_newer:
            _move_pin(recipe_file, stack_file, str(update.newest), ctx)
            ctx.events.note(f"Moved {recipe_file.path} to {update.newest}.")
            plan = make_plan(load_recipe(str(recipe_file.path)), stack_file)
            resolve_plan(plan, ctx, refresh_stale=True)
    return of_stack, updates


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


def _move_pin(recipe_file: RecipeFile, stack_file: StackFile, version: str, ctx: Context) -> None:
    """Rewrite the recipe's pin, once the new source has been fetched and its patches apply."""
    if is_installed_file(recipe_file.path):
        raise BadInput(
            f"The recipe of {recipe_file.name} is part of the installed cuwheels.",
            "Move its pin in a clone, or build another version with --ref.",
        )
    old = recipe_file.recipe.pin_for(stack_file.stack)
    if any(rule.operator[0] != ">" for rule in SpecifierSet(old.torch)):
        raise BadInput(
            f"{recipe_file.name} {old.version} is tied to torch {old.torch}, which keeps it.",
            f"Add a [[pin]] for {version} and its torch to {recipe_file.path}.",
        )
    new = _pin_at(recipe_file, old, version, ctx)
    document = tomlkit.parse(read_saved_text(recipe_file.path))
    table = cast(AoT, document["pin"])[recipe_file.recipe.pin.index(old)]
    for key, value in new.model_dump().items():
        if value:
            table[key] = value
        elif key in table:
            del table[key]
    if "proof" in document:
        detail = f"Its pin was moved from {old.version}, and only the patches have been tried."
        document["proof"] = {"level": "not yet built", "detail": detail}
    text = tomlkit.dumps(document).encode()
    with tempfile.NamedTemporaryFile(dir=recipe_file.path.parent, suffix=".trial") as trial:
        Path(trial.name).write_bytes(text)
        patches = make_plan(load_recipe(trial.name), stack_file).patches
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        archive = fetch_source(recipe_file.recipe.project, new, ctx)
        unpack_source(archive, patches, Path(scratch, "tree"))
    write_atomically(recipe_file.path, text)


def _pin_at(recipe_file: RecipeFile, old: Pin, version: str, ctx: Context) -> Pin:
    kept = {"version": version, "git": old.git, "torch": old.torch, "cuda": old.cuda}
    project = recipe_file.recipe.project
    if old.sdist_sha256 and (digest := download_sdist(project, version, None, ctx)):
        return Pin.model_validate(kept | {"sdist_sha256": digest})
    scratch = ctx.cache.directory("tmp")
    tags = list_tags(old.git, scratch) if old.git else []
    if not (old.git and (tag := next((t for t in (f"v{version}", version) if t in tags), None))):
        raise BadInput(f"{project} {version} has no sdist or tag.", "Move the pin by hand.")
    return Pin.model_validate(
        kept | {"tag": tag, "commit": store_ref(old.git, f"refs/tags/{tag}", tag, ctx).commit}
    )


def _newest_on_index(project: str) -> str | None:
    return newest_of(released_versions(project))
