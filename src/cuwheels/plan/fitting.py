"""Finding out, before a build, whether a recipe and a stack fit a source that is not its pin."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from cuwheels.context import Context
from cuwheels.errors import BadInput, BuildFailed, Unsuited
from cuwheels.fetch.sources import fetch_source
from cuwheels.fetch.unpack import apply_patch, unpacked
from cuwheels.model.platforms import Platform
from cuwheels.model.recipe import Changes, Override
from cuwheels.model.sources import Patch, SourceChoice
from cuwheels.model.stack import Stack
from cuwheels.plan.catalog import RecipeFile
from cuwheels.plan.source_tree.survey import always_required, survey_archive

# Patches that go in together, and whether they may be left out.
PatchGroup = tuple[list[Patch], bool]


def fit_source(
    recipe_file: RecipeFile,
    source: SourceChoice,
    stack: Stack,
    platform: Platform,
    variant: str,
    ctx: Context,
) -> SourceChoice:
    """Return the source with the optional patches that do not apply. A needed one is an error."""
    recipe = recipe_file.recipe
    pin = source.pin
    was_tried = recipe.has_pin(pin) and pin.suits(stack) and not recipe.extends
    if was_tried or not (pin.sdist_sha256 or pin.commit):
        return source
    archive = fetch_source(recipe.project, pin, ctx)
    package = f"{recipe.name} {pin.version}"
    requires = survey_archive(archive, pin.subdirectory, ctx).metadata.requires
    _refuse_older_torch(package, always_required(requires or ()), stack)
    groups: list[PatchGroup] = []
    for change in [
        Changes.model_construct(build=recipe.build),
        *recipe.changes_for(stack, platform, source, variant),
    ]:
        patches = [recipe_file.patches[path] for path in change.build.patches]
        if patches:
            groups.append((patches, isinstance(change, Override) and change.optional))
    if not groups:
        return source
    question = ["patches", archive.name, pin.subdirectory, repr(groups)]
    try_them = partial(_unfit_patches, package, archive, pin.subdirectory, groups, ctx)
    return replace(source, unfit_patches=tuple(ctx.cache.remembered(question, list[str], try_them)))


def _unfit_patches(
    package: str, archive: Path, subdirectory: str, groups: list[PatchGroup], ctx: Context
) -> list[str]:
    unfit = []
    with unpacked(archive, ctx, subdirectory) as tree:
        for patches, is_optional in groups:
            names = [patch.name for patch in patches]
            # git applies all of one input, or none of it.
            joined = Patch(" with ".join(names), b"".join(patch.content for patch in patches))
            try:
                for patch in [joined] if is_optional else patches:
                    apply_patch(patch, tree)
            except BuildFailed as failure:
                if not is_optional:
                    raise BadInput(f"{package}: {failure.message}", failure.fix) from None
                unfit += names
    return unfit


def _refuse_older_torch(package: str, requires: list[str], stack: Stack) -> None:
    """Only a lower bound counts, since building for a newer torch is what cuwheels is for."""
    torch = Version(stack.torch).base_version
    rules = (rule for r in map(Requirement, requires) if r.name == "torch" for rule in r.specifier)
    for rule in rules:
        if rule.operator in (">=", ">") and not rule.contains(torch):
            raise Unsuited(
                f"{package} requires torch{rule}, and the stack has {stack.torch}.",
                "Choose an older version of the package, or a newer --torch.",
            )
