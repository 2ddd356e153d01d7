"""Choosing the source of a package that has a recipe, where that is not simply its pin."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import BadInput, NoPin
from cuwheels.fetch.http import newest_of, released_versions
from cuwheels.fetch.sources import (
    StoredSource,
    download_sdist,
    last_answer,
    store_location,
    stored_path,
    version_in,
)
from cuwheels.model.base import as_version
from cuwheels.model.recipe import Recipe
from cuwheels.model.requirement import Location, PackageRequirement
from cuwheels.model.sources import Pin, SourceChoice
from cuwheels.model.stack import Stack
from cuwheels.plan.source_tree.survey import survey_archive
from cuwheels.util import json_digest


def select_version(
    recipe: Recipe, requirement: PackageRequirement, stack: Stack, ctx: Context
) -> SourceChoice:
    """Of a range of versions, take the recipe's own if it is among them, or else the newest."""
    if requirement.version:
        return select_ref(recipe, requirement.version, ctx)
    with suppress(NoPin):
        pin = recipe.pin_for(stack)
        if requirement.specifier.contains(pin.version, prereleases=True):
            return SourceChoice.of(pin)
    version = newest_release(recipe.project, requirement.specifier, ctx)
    if not version:
        message = f"The package index has no sdist of {recipe.project}{requirement.specifier}."
        raise BadInput(message, "Check the version.")
    return select_ref(recipe, version, ctx)


def select_ref(recipe: Recipe, ref: str, ctx: Context) -> SourceChoice:
    """Find a version, tag, branch or commit: a release's sdist if it will do, or else in git."""
    version = as_version(ref) if "." in ref else None  # digits alone are more likely a commit
    for pin in recipe.pin:
        if ref in (pin.tag, pin.commit) or version == as_version(pin.version):
            return SourceChoice.of(pin)
    fetched = _fetched_by_earlier_release(recipe, ref, ctx)
    if fetched:
        return fetched
    lack = f"{recipe.name} has no sdist for {ref}"
    digest = sdist_of(recipe.project, str(version), ctx) if version else None
    if digest:
        found = survey_archive(stored_path(digest, ctx), "", ctx)
        if found.has_sources or not found.is_extension:
            return SourceChoice(Pin(version=str(version), sdist_sha256=digest))
        lack = f"The sdist of {recipe.name} {ref} lacks its C++ and CUDA sources"
    url = next(filter(None, (pin.git for pin in recipe.pin)), None)
    if url is None:
        raise BadInput(
            f"{lack}, and its recipe names no repository.",
            f"Name that, as in '{recipe.name} @ git+URL@{ref}'.",
        )
    if digest:
        ctx.events.note(f"{lack}, so its git tag is taken.")
    stored = store_location(Location("git", url, ref), ctx)
    return _labelled(recipe, stored, ctx, version)


def _fetched_by_earlier_release(recipe: Recipe, ref: str, ctx: Context) -> SourceChoice | None:
    """Read what a ref meant in a cache that was filled for offline builds before the upgrade."""
    name = json_digest([recipe.name, recipe.pin[0].git, ref])
    memo = ctx.cache.directory("refs") / f"{name}.json"
    if not (ctx.offline and memo.exists()):
        memo.unlink(missing_ok=True)  # a newer answer is about to be remembered
        return None
    pin = Pin.model_validate_json(memo.read_bytes())
    return SourceChoice(pin, f"g{pin.commit[:7]}" if pin.commit else "")


def select_tree(recipe: Recipe, tree: Path, ctx: Context) -> SourceChoice:
    stored = store_location(Location("directory", str(tree.resolve())), ctx)
    return with_origin(_labelled(recipe, stored, ctx), stored)


def source_at(recipe: Recipe, stored: StoredSource, ctx: Context) -> SourceChoice:
    """Describe a stored source. It counts as one of the recipe's pins if it is the very same."""
    source = _labelled(recipe, stored, ctx)
    for pin in recipe.pin:
        is_same = source.pin.identity in (pin.sdist_sha256, pin.commit)
        if is_same and pin.subdirectory == source.pin.subdirectory:
            source = SourceChoice.of(pin)
            break
    return with_origin(source, stored)


def _labelled(
    recipe: Recipe, stored: StoredSource, ctx: Context, release: Version | None = None
) -> SourceChoice:
    """`release` is the version that the source's tag names."""
    fields = stored.pin_fields
    if stored.location.subdirectory in recipe.build.projects:  # the recipe goes there itself
        del fields["subdirectory"]
    version = _version_of(recipe, stored, fields.get("subdirectory", ""), release, ctx)
    pin = Pin.model_validate({"version": version, **fields})
    kind = "g" if pin.commit else "src"
    return SourceChoice(pin, f"{kind}{pin.identity[:7]}")


def with_origin(source: SourceChoice, stored: StoredSource) -> SourceChoice:
    """Add where the source was found, for messages and for asking for it again."""
    location = stored.location
    directory = Path(location.url) if location.kind == "directory" else None
    return replace(source, left_out=stored.left_out, directory=directory, location=location)


def newest_release(project: str, allowed: SpecifierSet, ctx: Context) -> str | None:
    """The newest version that has an sdist."""

    def ask() -> str:
        released = filter(as_version, released_versions(project, "sdist"))
        return newest_of(allowed.filter(released)) or ""

    return last_answer(["newest", project, str(allowed)], f"{project}{allowed}", ask, ctx) or None


def sdist_of(project: str, version: str, ctx: Context) -> str | None:
    """Store a release's sdist and return its hash, if the package index has one."""
    download = partial(download_sdist, project, version, None, ctx)
    question = ["sdist", project, version]
    return last_answer(question, f"{project} at {version}", lambda: download() or "", ctx) or None


def _version_of(
    recipe: Recipe, stored: StoredSource, subdirectory: str, release: Version | None, ctx: Context
) -> str:
    """Read the version without running anything."""
    if recipe.version_file:
        return version_in(stored.archive, str(Path(subdirectory, recipe.version_file)))
    metadata = survey_archive(stored.archive, subdirectory, ctx).metadata
    stated = as_version(str(metadata.version)) if metadata.is_version_stated else None
    if stated or release:
        return str(stated or release)
    version = recipe.pin[0].version
    ctx.events.note(f"That source states no version, so it counts as the recipe's {version}.")
    return version
