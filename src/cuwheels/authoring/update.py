"""Following upstream: a stack for a new torch, and pins for new releases."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import cast

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from tomlkit.items import AoT, Table

from cuwheels.authoring.outdated import Update
from cuwheels.context import Context
from cuwheels.errors import (
    BadInput,
    BuildFailed,
    CuwheelsError,
    FetchFailed,
    NoPin,
    Unresolvable,
    Unsuited,
)
from cuwheels.fetch import pypi
from cuwheels.fetch.git import list_tags
from cuwheels.fetch.http import project_files
from cuwheels.fetch.sources import download_sdist, fetch_source, store_ref
from cuwheels.fetch.unpack import unpack_source
from cuwheels.model.base import validate
from cuwheels.model.facts import known_toolkit, release_of
from cuwheels.model.platforms import HOST_PLATFORM, PLATFORMS, tags_for_machine
from cuwheels.model.sources import Pin
from cuwheels.model.stack import Stack, why_not_compiled
from cuwheels.model.tags import suits_python
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    is_installed_file,
    load_recipe,
    newest_stack,
    recipes_of,
    user_dir,
)
from cuwheels.plan.lock_store import LockStore, python_lock
from cuwheels.plan.locker import Locker, cuda_of
from cuwheels.plan.plan import make_plan
from cuwheels.plan.resolve import resolve_plan
from cuwheels.plan.stacks import stack_name
from cuwheels.plan.text_files import read_saved_text
from cuwheels.util import write_atomically


def move_pins(
    recipes: Sequence[str], updates: Sequence[Update], stack_file: StackFile, ctx: Context
) -> list[str]:
    """Move the pins that a stack uses, for every stack that shares them. Say what was done."""
    changes = []
    for name, update in zip(recipes, updates, strict=True):
        if update.is_newer:
            recipe_file = load_recipe(name)
            _move_pin(recipe_file, stack_file, str(update.newest), ctx)
            changes.append(f"Moved {recipe_file.path} to {update.newest}.")
            plan = make_plan(load_recipe(name), stack_file)
            resolve_plan(plan, ctx, refresh_stale=True)
    return changes


def follow_upstream(like: StackFile, updates: Sequence[Update], ctx: Context) -> list[str]:
    """Add a stack for the newest torch, and give only the newest stack the new releases."""
    newest = {update.name: update for update in updates}
    target = newest_stack()
    torch = Version(newest["torch"].newest or "0")
    changes = []
    if torch > Version(target.stack.torch) and not torch.is_prerelease:
        target = _stack_like(like, str(torch), ctx)
        stack = target.stack
        gpus = " ".join(map(str, target.stack.gpus))
        changes.append(f"Added {target.name}: Python {', '.join(stack.pythons)}; GPUs {gpus}.")
        Locker(target, HOST_PLATFORM, ctx).python(stack.pythons[0])  # which writes the stack
    if target.name == DEFAULT_STACK:
        return changes
    for recipe_file in recipes_of(target):
        before = recipe_file.path.read_bytes()
        try:
            version = _add_pin(recipe_file, target, newest[recipe_file.name], ctx)
            if version:
                changes.append(f"Pinned {recipe_file.name} {version} for {target.name}.")
        except (BadInput, BuildFailed, FetchFailed) as error:
            if recipe_file.path.read_bytes() != before:  # the new pin could not be locked
                write_atomically(recipe_file.path, before)
            changes.append(f"Left {recipe_file.name} as it is. {_first_line(error)}")
    return changes + _lock_like(like, target, ctx)


def _stack_like(like: StackFile, torch: str, ctx: Context) -> StackFile:
    """A stack for `torch`, with the Pythons, CUDA and GPUs of `like` that still fit."""
    old = like.stack
    wheels = (file for file in project_files("torch", "wheel") if file.version == torch)
    tags = {tag for file in wheels for tag in parse_wheel_filename(file.filename)[3]}
    tags = tags_for_machine(tags, HOST_PLATFORM.machine)
    pythons = tuple(python for python in old.pythons if suits_python(tags, python))
    if not pythons:
        message = f"torch {torch} has no wheel for any Python of {like.name}."
        raise BadInput(message, "Add a newer Python to that stack.")
    torchs_cuda = cuda_of(pypi.resolve([f"torch=={torch}"], pythons[0], HOST_PLATFORM, ctx))
    if torchs_cuda and Version(torchs_cuda).major != old.cuda_release[0]:
        cuda = release_of(torchs_cuda)
    else:
        cuda = old.cuda
    kept = old.model_dump(include={"format", "gcc", "glibc", "base_image"})
    fields = kept | {"torch": torch, "pythons": pythons, "cuda": cuda, "gpus": old.gpus}
    if old.platform:
        fields["platform"] = old.platform
    stack = validate(f"The stack for torch {torch}", fields, Stack)
    toolkit = known_toolkit(cuda)
    gpus = tuple(gpu for gpu in old.gpus if not why_not_compiled(gpu, stack, toolkit))
    if is_installed_file(like.path):
        directory = user_dir("stacks")
    else:
        directory = like.path.parent
    stack = stack.model_copy(update={"gpus": gpus})
    return StackFile(directory / f"{stack_name(stack)}.toml", stack)


def _lock_like(like: StackFile, target: StackFile, ctx: Context) -> list[str]:
    """Make each lock of a recipe that either stack has, and say which cannot be made."""
    left = []
    for platform, recipe_file in product(PLATFORMS.values(), recipes_of(target)):
        for python in target.stack.pythons:
            name = python_lock(python, recipe_file.name)
            if any(LockStore(each, platform).path(name).exists() for each in (like, target)):
                try:
                    make_plan(recipe_file, target, python=python, platform=platform)
                    Locker(target, platform, ctx, refresh_stale=True).locks(recipe_file, python)
                except (Unsuited, Unresolvable) as error:
                    where = f"Python {python}{f' on {platform.name}' if platform.suffix else ''}"
                    left.append(
                        f"Did not lock {recipe_file.name} for {where}. {_first_line(error)}"
                    )
    return left


def _add_pin(
    recipe_file: RecipeFile, target: StackFile, update: Update, ctx: Context
) -> str | None:
    """Pin a newer release for this torch and no older one, and return its version."""
    recipe = recipe_file.recipe
    torch = target.stack.torch
    try:
        old = recipe.pin_for(target.stack)
        version = update.newest
        torches = f">={torch}"
        if _is_tied(old):
            return None
    except NoPin:
        old = max(recipe.pin, key=lambda pin: Version(pin.version))
        version = _release_for_torch(recipe.project, target, ctx)
        torches = f"=={torch}"
    if not version or Version(version) <= Version(old.version):
        return None
    new = _pin_at(recipe_file, old, version, ctx)
    new = new.model_copy(update={"torch": torches, "unproven": True})
    document = _editable(recipe_file)
    pins = cast(AoT, document["pin"])
    place = recipe.pin.index(old)
    if old.torch != torches:  # older stacks use it, and the first pin that suits is taken
        pins.insert(place, tomlkit.table())
        _fill(pins[place], new)
        pins[place].add(tomlkit.nl())
    else:
        _fill(pins[place], new)
    _save_if_patches_apply(recipe_file, document, target, ctx)
    resolve_plan(make_plan(load_recipe(str(recipe_file.path)), target), ctx, refresh_stale=True)
    return version


def _release_for_torch(project: str, target: StackFile, ctx: Context) -> str | None:
    """The newest release that can be installed beside the stack's torch, as triton's is."""
    stack = target.stack
    with suppress(Unresolvable):
        wanted = [f"torch=={stack.torch}", project]
        found = pypi.resolve(wanted, stack.pythons[0], HOST_PLATFORM, ctx)
        return next(each.version for each in found if each.name == canonicalize_name(project))
    return None


def _move_pin(recipe_file: RecipeFile, stack_file: StackFile, version: str, ctx: Context) -> None:
    old = recipe_file.recipe.pin_for(stack_file.stack)
    document = _editable(recipe_file)
    if _is_tied(old):
        raise BadInput(
            f"{recipe_file.name} {old.version} is tied to torch {old.torch}, which keeps it.",
            f"Add a [[pin]] for {version} and its torch to {recipe_file.path}.",
        )
    table = cast(AoT, document["pin"])[recipe_file.recipe.pin.index(old)]
    _fill(table, _pin_at(recipe_file, old, version, ctx))
    if "proof" in document:
        detail = f"Its pin was moved from {old.version}, and only the patches have been tried."
        document["proof"] = {"level": "not yet built", "detail": detail}
    _save_if_patches_apply(recipe_file, document, stack_file, ctx)


def _first_line(error: CuwheelsError) -> str:
    return error.message.splitlines()[0].rstrip(":.") + "."


def _is_tied(pin: Pin) -> bool:
    return any(rule.operator[0] != ">" for rule in SpecifierSet(pin.torch))


def _editable(recipe_file: RecipeFile) -> tomlkit.TOMLDocument:
    if is_installed_file(recipe_file.path):
        raise BadInput(
            f"The recipe of {recipe_file.name} is part of the installed cuwheels.",
            "Move its pin in a clone, or build another version with --ref.",
        )
    return tomlkit.parse(read_saved_text(recipe_file.path))


def _fill(table: Table, pin: Pin) -> None:
    for key, value in pin.model_dump().items():
        if value:
            table[key] = value
        elif key in table:
            del table[key]


def _save_if_patches_apply(
    recipe_file: RecipeFile, document: tomlkit.TOMLDocument, stack_file: StackFile, ctx: Context
) -> None:
    text = tomlkit.dumps(document).encode()
    with tempfile.NamedTemporaryFile(dir=recipe_file.path.parent, suffix=".trial") as trial:
        Path(trial.name).write_bytes(text)
        plan = make_plan(load_recipe(trial.name), stack_file)
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        archive = fetch_source(recipe_file.recipe.project, plan.pin, ctx)
        unpack_source(archive, plan.patches, Path(scratch, "tree"), plan.pin.subdirectory)
    write_atomically(recipe_file.path, text)


def _pin_at(recipe_file: RecipeFile, old: Pin, version: str, ctx: Context) -> Pin:
    kept = {"version": version, "git": old.git, "torch": old.torch, "cuda": old.cuda}
    project = recipe_file.recipe.project
    digest = None
    if old.sdist_sha256:
        digest = download_sdist(project, version, None, ctx)
    if digest:
        return Pin.model_validate(kept | {"sdist_sha256": digest})
    scratch = ctx.cache.directory("tmp")
    tags = list_tags(old.git, scratch) if old.git else []
    tag = next((name for name in (f"v{version}", version) if name in tags), None)
    if not (old.git and tag):
        raise BadInput(f"{project} {version} has no sdist or tag.", "Move the pin by hand.")
    return Pin.model_validate(
        kept | {"tag": tag, "commit": store_ref(old.git, f"refs/tags/{tag}", tag, ctx).commit}
    )
