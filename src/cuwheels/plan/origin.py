"""Finding the plan behind an existing wheel.

A wheel is untrusted input. It may only name a recipe or stack that the user already has,
never a path. Of its record, a build uses only the targets, the variant, the build number, the
Python version, and which of the recipe's pins or of the user's drafts it was.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput
from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import HOST_PLATFORM, PLATFORMS, Platform, platform_named
from cuwheels.model.recipe import Recipe
from cuwheels.model.record import Record
from cuwheels.model.sources import Pin, SourceChoice
from cuwheels.plan.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    likeliest_recipes,
    load_stack,
    stack_names,
)
from cuwheels.plan.drafts import draft_behind
from cuwheels.plan.plan import Plan, make_plan
from cuwheels.plan.targets import GpuRequest
from cuwheels.wheel.archive import open_wheel


@dataclass(frozen=True)
class WheelOrigin:
    """What a wheel says about itself."""

    path: Path
    name: str
    python: str | None
    record: Record | None
    platform: Platform | None
    """None for a pure wheel."""


def read_origin(path: Path) -> WheelOrigin:
    with open_wheel(path) as wheel:
        record = wheel.build_record()
        name = canonicalize_name(wheel.headers("METADATA").get("Name", ""))
        tags = " ".join(wheel.headers("WHEEL").get_all("Tag", []))
    if record:
        return WheelOrigin(path, name, record.python, record, platform_named(record.platform))
    abi = re.search(r"-cp3(\d\dt?)-", tags)
    python = f"3.{abi[1]}" if abi else None
    platforms = (each for each in PLATFORMS.values() if f"_{each.machine}" in tags)
    return WheelOrigin(path, name, python, None, next(platforms, None))


def platform_of(origins: Sequence[WheelOrigin]) -> Platform:
    """The platform of wheels that are to be installed together."""
    named = {origin.platform: origin.path.name for origin in origins if origin.platform}
    if len(named) > 1:
        message = f"{' and '.join(named.values())} are for different platforms."
        raise BadInput(message, "Give the wheels of one platform at a time.")
    return next(iter(named), HOST_PLATFORM)


def stack_for(origin: WheelOrigin, chosen: str | None) -> StackFile:
    if chosen or origin.record is None:
        return load_stack(chosen or DEFAULT_STACK)
    if origin.record.stack not in stack_names():
        raise BadInput(
            f"{origin.path.name} was built on an unknown stack, '{origin.record.stack}'.",
            "Pass its file as --stack.",
        )
    return load_stack(origin.record.stack)


def torch_beside(stack_file: StackFile, python: str, origins: Sequence[WheelOrigin]) -> Path | None:
    """The wheel of a stack's own torch, which lies beside the wheels that were built on it."""
    recipe_file = stack_file.torch_recipe()
    names = [origin.name for origin in origins]
    if recipe_file is None or recipe_file.recipe.wheel_name in names:
        return None
    version = make_plan(recipe_file, stack_file, python=python).version
    directory = origins[0].path.parent
    machine = platform_of(origins).machine
    pattern = f"torch-{version}-cp{python.replace('.', '')}-*_{machine}.whl"
    wheel = next(directory.glob(pattern), None)
    if wheel is None:
        raise BadInput(
            f"{stack_file.name} has its own torch, and {directory} holds no {pattern}.",
            f"Put that wheel there. `cuwheels build {recipe_file.name}` makes it.",
        )
    return wheel


def recipe_for(origin: WheelOrigin, given: Sequence[RecipeFile]) -> RecipeFile | None:
    draft = origin.record and draft_behind(origin.name, origin.record.source)
    first = [*given, draft] if draft else given
    for recipe_file in chain(first, likeliest_recipes(origin.name)):
        if origin.name in recipe_file.recipe.wheel_names:
            return recipe_file
    return None


def pin_of_record(record: Record, recipe: Recipe) -> SourceChoice | None:
    """The recipe's pin of the record's version. The wheel's stack may have moved on to another."""
    pins = (pin for pin in recipe.pin if pin.version == record.source.version)
    return next(map(SourceChoice.of, pins), None)


def claimed_source(origin: WheelOrigin) -> SourceChoice | None:
    """The version that the record claims, with no way to fetch it: for checks, never for builds."""
    if origin.record is None:
        return None
    source = origin.record.source
    pin = Pin.model_construct(version=source.version)
    return SourceChoice(pin, source.label, unfit_patches=origin.record.patches_left_out)


def plan_for(
    origin: WheelOrigin,
    stack_file: StackFile,
    python: str,
    recipe_file: RecipeFile | None,
    source: SourceChoice | None,
) -> Plan | None:
    if recipe_file is None:
        return None
    record = origin.record
    platform = origin.platform or HOST_PLATFORM
    if record is None:
        return make_plan(recipe_file, stack_file, None, python, source, platform=platform)
    gpus = None
    if record.targets:
        gpus = GpuRequest(parse_archs(" ".join(record.targets)), "record")
    return make_plan(
        recipe_file,
        stack_file,
        gpus,
        python,
        source,
        variant=record.variant,
        build_number=record.build_number,
        platform=platform,
    )
