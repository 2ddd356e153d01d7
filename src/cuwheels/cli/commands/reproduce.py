"""Build a wheel again without the compile cache, and compare the two.

Example: `cuwheels reproduce dist/torch2.12.0-cu133/xformers-*.whl`
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.build.reproduce import Reproduction, reproduce_wheel
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json
from cuwheels.context import Context
from cuwheels.plan.lookup import find_recipe
from cuwheels.util import parse_size


def reproduce(
    wheel: Annotated[Path, Parameter(help="A wheel that cuwheels built.")],
    /,
    *,
    stack: options.WheelsStackOption = None,
    recipe: options.RecipesOption = (),
    ref: options.RefOption = None,
    runner: options.RunnerOption = "auto",
    jobs: options.JobsOption = None,
    memory: options.MemoryOption = None,
    json: options.JsonOption = False,
) -> int:
    recipes = [find_recipe(name, Context()) for name in recipe]
    allowed = parse_size(memory, "--memory") if memory else None
    with Display() as display:
        ctx = Context(events=display, jobs=jobs, memory=allowed)
        result = reproduce_wheel(wheel, stack, recipes, ref, runner, ctx)
    if json:
        show_json({"ok": not result.differences, **asdict(result)})
    else:
        show("\n  ".join([_verdict(result), *result.differences]))
    return 1 if result.differences else 0


def _verdict(result: Reproduction) -> str:
    if not result.differences:
        return "Reproduced: the sha256 is the same."
    if result.only_by_release:
        return (
            "Every file of the package is the same, but the sha256 is not: another release of "
            "cuwheels built this wheel. Use that release to get the very same bytes."
        )
    return "Not reproduced:"
