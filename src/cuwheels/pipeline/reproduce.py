"""Building a wheel again from the user's own recipe, and comparing the two."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from cuwheels.binary.compare import differences
from cuwheels.binary.wheel import open_wheel
from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.files import file_digest
from cuwheels.finish.record import make_record
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.other_source import select_ref
from cuwheels.inputs.source_locking import with_fixed_sources
from cuwheels.machine import Limits
from cuwheels.pipeline.build import Options, build
from cuwheels.pipeline.replan import plan_for, read_origin, recipe_for, stack_for, with_torch_beside
from cuwheels.run.runner import RunnerName
from cuwheels.spec.catalog import RecipeFile
from cuwheels.spec.record import Record


def reproduce(
    wheel: Path,
    stack: str | None,
    recipes: Sequence[RecipeFile],
    ref: str | None,
    runner: RunnerName,
    limits: Limits,
    cache: Cache,
    events: Events,
) -> list[str]:
    """Return where the new wheel differs from `wheel`: nowhere, if it is reproduced."""
    origin = read_origin(wheel)
    if origin.record is None:
        raise BadInput(f"{wheel.name} has no record.", "Give a wheel that cuwheels built.")
    recipe_file = recipe_for(origin, recipes)
    source = select_ref(recipe_file.recipe, ref, cache) if recipe_file and ref else None
    python = origin.record.python
    stack_file = with_torch_beside(stack_for(origin, stack), python, [origin])
    plan = plan_for(origin, stack_file, python, recipe_file, source)
    if plan is None:
        raise BadInput(
            f"There is no recipe for {origin.name} here.",
            "Get the recipe from the wheel's builder, read it, and pass its file as --recipe.",
        )
    locks = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    ours = make_record(with_fixed_sources(plan, cache, events), locks, origin.record.torch)
    if keys := [k for k in Record.model_fields if getattr(ours, k) != getattr(origin.record, k)]:
        raise BadInput(
            f"{wheel.name} was built from other inputs than your recipe and stack give. "
            f"The records differ in: {', '.join(key.replace('_', '-') for key in keys)}.",
            "Use the recipe, patches, stack, locks and --ref that it was built from.",
        )
    with tempfile.TemporaryDirectory(dir=cache.folder("tmp")) as out:
        options = Options(Path(out), limits, runner, use_cache=False, isolated_only=True)
        built = build(plan, options, cache, events)
        if built.report.sha256 == file_digest(wheel):
            return []
        with open_wheel(wheel) as given, open_wheel(built.wheel) as rebuilt:
            return differences(given, rebuilt)
