"""Finding the plan behind an existing wheel.

A wheel is data from a stranger. It may only name a recipe or stack that the user already has,
never a path, and of its record only the targets and the Python version are used.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.binary.wheel import open_wheel
from cuwheels.errors import BadInput
from cuwheels.finish.record import read_record
from cuwheels.plan import GpuRequest, Plan, make_plan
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


def plan_for(
    origin: Origin, stack_file: StackFile, python: str, recipes: Sequence[RecipeFile]
) -> Plan | None:
    """None if neither `recipes` nor the shipped ones describe the package."""
    recipe_file = next((given for given in recipes if given.name == origin.name), None)
    if recipe_file is None and origin.name in recipe_names():
        recipe_file = load_recipe(origin.name)
    if recipe_file is None:
        return None
    request = GpuRequest(stack_file.stack.gpus, "stack")
    if origin.record:
        request = GpuRequest(parse_archs(" ".join(origin.record.targets)), "record")
    return make_plan(recipe_file, stack_file, request, python)
