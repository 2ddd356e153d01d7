"""Finding the plan behind an existing wheel.

A wheel is data from a stranger. It may only name a recipe or stack that the user already has,
never a path. Of its record, a build uses only the targets and the Python version.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.binary.wheel import open_wheel
from cuwheels.errors import BadInput
from cuwheels.finish.record import read_record
from cuwheels.plan import GpuRequest, Plan, Selection, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    load_recipe,
    load_stack,
    recipe_names,
    stack_names,
)
from cuwheels.spec.recipe import Pin
from cuwheels.spec.record import Record


@dataclass(frozen=True)
class Origin:
    """What a wheel says about itself."""

    path: Path
    name: str
    python: str | None
    record: Record | None


def read_origin(path: Path) -> Origin:
    with open_wheel(path) as wheel:
        record = read_record(wheel)
        name = canonicalize_name(wheel.headers("METADATA").get("Name", ""))
        abi = re.search(r"-cp3(\d\d)-", " ".join(wheel.headers("WHEEL").get_all("Tag", [])))
    return Origin(path, name, record.python if record else abi and f"3.{abi[1]}", record)


def stack_for(origin: Origin, chosen: str | None) -> StackFile:
    if chosen or origin.record is None:
        return load_stack(chosen or DEFAULT_STACK)
    if origin.record.stack not in stack_names():
        raise BadInput(
            f"{origin.path.name} was built on an unknown stack, '{origin.record.stack}'.",
            "Pass its file as --stack.",
        )
    return load_stack(origin.record.stack)


def recipe_for(origin: Origin, given: Sequence[RecipeFile]) -> RecipeFile | None:
    recipe_file = next((recipe for recipe in given if recipe.name == origin.name), None)
    if recipe_file is None and origin.name in recipe_names():
        return load_recipe(origin.name)
    return recipe_file


def as_claimed(origin: Origin) -> Selection | None:
    """The version that the record claims, with no way to fetch it: for checks, never for builds."""
    if origin.record is None:
        return None
    source = origin.record.source
    return Selection(Pin.model_construct(version=source.version), source.label)


def plan_for(
    origin: Origin,
    stack_file: StackFile,
    python: str,
    recipe_file: RecipeFile | None,
    source: Selection | None,
) -> Plan | None:
    if recipe_file is None:
        return None
    targets = origin.record and parse_archs(" ".join(origin.record.targets))
    request = GpuRequest(targets, "record") if targets else None
    return make_plan(recipe_file, stack_file, request, python, source)
