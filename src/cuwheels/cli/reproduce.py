from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json
from cuwheels.pipeline import reproduce as pipeline
from cuwheels.spec.catalog import load_recipe


def reproduce(
    wheel: Path,
    /,
    *,
    stack: options.OwnStackOption = None,
    recipe: options.RecipesOption = (),
    ref: options.RefOption = None,
    runner: options.RunnerOption = "auto",
    jobs: options.JobsOption = None,
    memory: options.MemoryOption = None,
    json: options.JsonOption = False,
) -> int:
    """Build a wheel again without the compile cache, and compare the two.

    Example: `cuwheels reproduce dist/torch2.12.0-cu133/xformers-*.whl`
    """
    recipes, limits = [load_recipe(name) for name in recipe], options.make_limits(jobs, memory)
    with Display() as display:
        differences = pipeline.reproduce(
            wheel, stack, recipes, ref, runner, limits, Cache.default(), display
        )
    if json:
        show_json({"ok": not differences, "differences": differences})
    else:
        verdict = "Not reproduced:" if differences else "Reproduced: the sha256 is the same."
        show("\n  ".join([verdict, *differences]))
    return 1 if differences else 0
