"""From a requirement to its recipe: an included one, one of the user's, or a new draft."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch.sources import StoredSource, require_project, store_location, stored_path
from cuwheels.model.base import as_version, suggest
from cuwheels.model.packages import package_named
from cuwheels.model.requirement import (
    ARCHIVE_SUFFIXES,
    Location,
    PackageRequirement,
    parse_requirement,
)
from cuwheels.model.sources import SourceChoice
from cuwheels.model.stack import Stack
from cuwheels.plan.catalog import RecipeFile, load_recipe, recipe_named, recipe_names
from cuwheels.plan.drafts import Draft, TomlTable, compiles_anything, keep_draft
from cuwheels.plan.releases import (
    newest_release,
    sdist_of,
    select_ref,
    select_version,
    source_at,
    with_origin,
)
from cuwheels.plan.source_tree.metadata import NO_VERSION, read_metadata
from cuwheels.plan.source_tree.repository import SETTINGS_FILE, own_settings, project_recipe
from cuwheels.plan.source_tree.survey import Survey, survey_archive


def find_recipe(argument: str, ctx: Context) -> RecipeFile:
    """Find the recipe for an argument of a command, with the source if it names exactly one."""
    recipe_file, requirement = find_package(argument, ctx)
    if requirement.version and not recipe_file.source:
        source = select_ref(recipe_file.recipe, requirement.version, ctx)
        return replace(recipe_file, source=source)
    return recipe_file


def find_package(argument: str, ctx: Context) -> tuple[RecipeFile, PackageRequirement]:
    """Read an argument: a recipe's file, the directory of the user's package, or a requirement."""
    path = Path(argument.strip())
    if path.name == SETTINGS_FILE:
        argument = f"{path.parent}/"
    elif path.suffix == ".toml" or _is_other_file(argument):
        return load_recipe(argument), PackageRequirement(None)
    requirement = parse_requirement(argument)
    location = requirement.location
    if location and location.kind == "directory" and not location.subdirectory:
        root = Path(location.url)
        require_project(root)
        if not recipe_named(requirement.name or read_metadata(root).name or ""):
            return project_recipe(root, ctx), requirement
    return recipe_for_requirement(requirement, ctx), requirement


def _is_other_file(argument: str) -> bool:
    """Whether it is the path of a file that is no archive, and so can only be a recipe."""
    is_archive = argument.endswith((*ARCHIVE_SUFFIXES, ".whl"))
    return "/" in argument and not is_archive and Path(argument).expanduser().is_file()


def recipe_for_requirement(
    requirement: PackageRequirement,
    ctx: Context,
    given: Sequence[RecipeFile] = (),
    may_be_pure: bool = False,
) -> RecipeFile:
    """Its `source` is set, unless it is an existing recipe and the requirement has no location.

    `given` are recipes that come before the usual ones.
    """
    location = requirement.location
    if location is None:
        assert requirement.name
        recipe_file = recipe_named(requirement.name, given)
        return recipe_file or _draft_of_release(requirement, may_be_pure, ctx)
    if location.kind == "directory":
        root = Path(location.url, location.subdirectory)
        if own_settings(root) is not None:
            recipe_file = project_recipe(root, ctx)
            assert recipe_file.source
            return replace(recipe_file, source=replace(recipe_file.source, location=location))
    ctx.events.stage(f"read {location.public}")
    stored = store_location(location, ctx)
    name = _name_of(requirement, stored, given, ctx)
    recipe_file = recipe_named(name, given)
    if recipe_file:
        return replace(recipe_file, source=source_at(recipe_file.recipe, stored, ctx))
    return _draft_of_stored(name, stored, may_be_pure, ctx)


def source_for(
    recipe_file: RecipeFile, requirement: PackageRequirement, stack: Stack, ctx: Context
) -> SourceChoice | None:
    """The source that the requirement asks for. None leaves it to the recipe's pins."""
    if recipe_file.source or not requirement.specifier:
        return recipe_file.source
    return select_version(recipe_file.recipe, requirement, stack, ctx)


def _name_of(
    requirement: PackageRequirement, stored: StoredSource, given: Sequence[RecipeFile], ctx: Context
) -> str:
    where = str(stored.location.public)
    stated = survey_archive(stored.archive, stored.location.subdirectory, ctx).metadata.name
    name = requirement.name or stated
    if not name:
        raise BadInput(f"No package name was found in {where}.", f"Write it as 'NAME @ {where}'.")
    name = canonicalize_name(name)
    recipe_file = recipe_named(name, given)
    known = recipe_file.names if recipe_file else [name]
    if stated and canonicalize_name(stated) not in known:
        raise BadInput(f"{where} holds {stated}, not {name}.", "Correct the name or the place.")
    return name


def _draft_of_stored(
    name: str, stored: StoredSource, may_be_pure: bool, ctx: Context
) -> RecipeFile:
    found = survey_archive(stored.archive, stored.location.subdirectory, ctx)
    if not may_be_pure:
        require_code(str(stored.location.public), found)
    version = as_version(found.metadata.version or "") or NO_VERSION
    pin: TomlTable = {"version": str(version), **stored.public_pin_fields, "unreleased": True}
    recipe_file = keep_draft(Draft(name, pin, found))
    source = SourceChoice.of(recipe_file.recipe.pin[0])
    return replace(recipe_file, source=with_origin(source, stored))


def _draft_of_release(
    requirement: PackageRequirement, may_be_pure: bool, ctx: Context
) -> RecipeFile:
    name = str(requirement.name)
    ctx.events.stage(f"read {name}")
    version, digest = release_of_requirement(requirement, ctx)
    found = survey_archive(stored_path(digest, ctx), "", ctx)
    sdist = f"The sdist of {name} {version}"
    if found.is_extension and not found.has_sources:
        if not found.metadata.repository:
            fix = "Give its repository instead, as git+URL."
            raise BadInput(f"{sdist} holds no CUDA or C++ source.", fix)
        ctx.events.note(f"{sdist} lacks its C++ and CUDA sources, so its git tag is taken.")
        stored = store_location(Location("git", found.metadata.repository, version), ctx)
        return _draft_of_stored(name, stored, may_be_pure, ctx)
    if not may_be_pure:
        require_code(sdist, found)
    recipe_file = keep_draft(Draft(name, {"version": version, "sdist-sha256": digest}, found))
    return replace(recipe_file, source=SourceChoice.of(recipe_file.recipe.pin[0]))


def release_of_requirement(requirement: PackageRequirement, ctx: Context) -> tuple[str, str]:
    """Store the newest sdist that a requirement allows. Return its version and its hash."""
    name = str(requirement.name)
    version = requirement.version or newest_release(name, requirement.specifier, ctx)
    digest = version and sdist_of(name, version, ctx)
    if version and digest:
        return version, digest
    fix = "Check the name and the version, or give its repository as git+URL."
    elsewhere = package_named(name).requirement or ""
    spelling = suggest(name, recipe_names())
    if elsewhere.startswith("git+"):
        fix = f"It is built from {elsewhere}. Give that instead."
    elif spelling.startswith("Did you mean"):
        fix = spelling
    raise BadInput(
        f"There is no recipe named '{name}', and the package index has no sdist of "
        f"{name}{requirement.specifier}.",
        fix,
    )


def require_code(source: str, found: Survey) -> None:
    if compiles_anything(found):
        return
    repository = f"git+{found.metadata.repository or 'URL'}"
    raise BadInput(
        f"{source} compiles nothing when it is built.",
        "pip can install it as it is. If the CUDA code is elsewhere, name that place, as in "
        f"{repository}#subdirectory=DIRECTORY.",
    )
