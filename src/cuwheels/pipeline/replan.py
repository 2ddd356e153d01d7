"""Finding the plan behind an existing wheel.

A wheel is data from a stranger. It may only name a recipe or stack that the user already has,
never a path. Of its record, a build uses only the targets, the variant, the build number and the
Python version.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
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
from cuwheels.spec.pins import Pin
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


def with_torch_beside(stack_file: StackFile, python: str, origins: Sequence[Origin]) -> StackFile:
    """A stack that builds its own torch keeps that wheel in the same folder as the others."""
    recipe_file = stack_file.torch_recipe()
    if recipe_file is None or any(
        origin.name == recipe_file.recipe.wheel_name for origin in origins
    ):
        return stack_file
    version, folder = (
        make_plan(recipe_file, stack_file, python=python).version,
        origins[0].path.parent,
    )
    pattern = f"torch-{version}-cp{python.replace('.', '')}-*.whl"
    if (wheel := next(folder.glob(pattern), None)) is None:
        raise BadInput(
            f"{stack_file.name} has its own torch, and {folder} holds no {pattern}.",
            f"Put that wheel there. `cuwheels build {recipe_file.name}` makes it.",
        )
    return replace(stack_file, built_torch=wheel)


def recipe_for(origin: Origin, given: Sequence[RecipeFile]) -> RecipeFile | None:
    # The recipe of the same name comes first, so that an unrelated one is rarely even read.
    names = sorted(recipe_names(), key=lambda name: not origin.name.startswith(name))
    known = chain(given, map(load_recipe, names))
    return next((each for each in known if origin.name in each.recipe.wheel_names), None)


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
    targets, variant = (origin.record.targets, origin.record.variant) if origin.record else ((), "")
    request = GpuRequest(parse_archs(" ".join(targets)), "record") if targets else None
    plan = make_plan(recipe_file, stack_file, request, python, source, variant=variant)
    return replace(plan, build_number=origin.record.build_number if origin.record else 0)
