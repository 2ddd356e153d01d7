"""Building a wheel again with no cache, and comparing the two."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheels.build.ensure_wheel import build_wheel
from cuwheels.build.finish import as_json_file
from cuwheels.build.options import BuildOptions
from cuwheels.build.record import make_record
from cuwheels.build.sbom import SBOM_FILE, make_sbom, vendored_in
from cuwheels.check.distribution import read_wheel
from cuwheels.check.verify import needs_beside
from cuwheels.context import Context
from cuwheels.envs.runners.runner import RunnerName
from cuwheels.errors import BadInput
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.model.record import RECORD_FILE, Record
from cuwheels.plan.catalog import RecipeFile
from cuwheels.plan.fitting import fit_source
from cuwheels.plan.origin import (
    WheelOrigin,
    pin_of_record,
    plan_for,
    read_origin,
    recipe_for,
    stack_for,
    torch_beside,
)
from cuwheels.plan.releases import select_ref
from cuwheels.plan.resolve import Build, resolve_plan
from cuwheels.util import file_digest
from cuwheels.wheel.archive import Wheel, open_wheel
from cuwheels.wheel.diff import changed_files, differences


@dataclass(frozen=True)
class Reproduction:
    differences: list[str]
    """One line for each file that differs. With none, the wheel is reproduced."""
    only_by_release: bool = False
    """The package's files are the same, and another release of cuwheels wrote the record."""


def reproduce_wheel(
    wheel: Path,
    stack: str | None,
    recipes: Sequence[RecipeFile],
    ref: str | None,
    runner: RunnerName,
    ctx: Context,
) -> Reproduction:
    origin = read_origin(wheel)
    record = origin.record
    if record is None:
        raise BadInput(f"{wheel.name} has no record.", "Give a wheel that cuwheels built.")
    build = _build_of(origin, record, stack, recipes, ref, ctx)
    keys = _other_inputs(record, make_record(build, record.torch))
    if keys:
        raise BadInput(
            f"{wheel.name} was built from other inputs than your recipe and stack give. "
            f"The records differ in: {', '.join(keys)}.",
            "Use the recipe, patches, stack, locks and source that it was built from. "
            "--ref names a version or a commit, and --recipe also takes a requirement.",
        )
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as out:
        options = BuildOptions(Path(out), runner, use_cache=False, reproducible_only=True)
        built = build_wheel(build, options, ctx)
        if built.report.sha256 == file_digest(wheel):
            return Reproduction([])
        with open_wheel(wheel) as given, open_wheel(built.wheel) as rebuilt:
            lines = differences(given, rebuilt)
            return Reproduction(lines, _differ_only_by_release(given, rebuilt, record))


def _build_of(
    origin: WheelOrigin,
    record: Record,
    stack: str | None,
    recipes: Sequence[RecipeFile],
    ref: str | None,
    ctx: Context,
) -> Build:
    recipe_file = recipe_for(origin, recipes)
    if recipe_file is None:
        raise BadInput(
            f"There is no recipe for {origin.name} here.",
            "Get the recipe from the wheel's builder, read it, and pass its file as --recipe.",
        )
    source = recipe_file.source or pin_of_record(record, recipe_file.recipe)
    if ref:
        source = select_ref(recipe_file.recipe, ref, ctx)
    stack_file = stack_for(origin, stack)
    if source:
        platform = origin.platform or HOST_PLATFORM
        stack_there = stack_file.stack.on(platform)
        source = fit_source(recipe_file, source, stack_there, platform, record.variant, ctx)
    plan = plan_for(origin, stack_file, record.python, recipe_file, source)
    assert plan
    build = resolve_plan(plan, ctx, torch_beside(stack_file, record.python, [origin]))
    needs = needs_beside([read_wheel(origin.path, plan)], [build.locks])
    return replace(build, needs=needs)


def _other_inputs(theirs: Record, ours: Record) -> list[str]:
    """Name the keys in which two records differ. Another release may have had further tools."""
    our_tools = {package.name for package in ours.conda["tools"]}
    tools = tuple(each for each in theirs.conda.get("tools", ()) if each.name in our_tools)
    theirs = theirs.model_copy(update={"conda": theirs.conda | {"tools": tools}})
    names = (name for name in Record.model_fields if getattr(theirs, name) != getattr(ours, name))
    return [name.replace("_", "-") for name in names]


def _differ_only_by_release(given: Wheel, rebuilt: Wheel, record: Record) -> bool:
    """Whether only the files that cuwheels adds differ, and the SBOM is that of the record."""
    record_path = f"{given.dist_info}/{RECORD_FILE}"
    sbom_path = f"{given.dist_info}/{SBOM_FILE}"
    changed = changed_files(given, rebuilt)
    if record_path not in changed or not set(changed) <= {record_path, sbom_path}:
        return False
    name = parse_wheel_filename(rebuilt.path.name)[0]
    vendored = vendored_in(rebuilt.metadata_file(SBOM_FILE) or b"")
    return given.metadata_file(SBOM_FILE) == as_json_file(make_sbom(record, name, vendored))
