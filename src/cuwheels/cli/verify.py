from dataclasses import asdict
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show_json, show_verdict
from cuwheels.diagnose.findings import errors_in
from cuwheels.errors import BadInput
from cuwheels.pipeline import verifying
from cuwheels.spec.catalog import load_recipe


def verify(
    *wheels: Path,
    stack: options.OwnStackOption = None,
    python: options.PythonOption = None,
    recipe: options.RecipesOption = (),
    runner: options.RunnerOption = "auto",
    offline: options.OfflineOption = False,
    json: options.JsonOption = False,
) -> int:
    """Check that wheels will load and run on a stack, each alone and all together.

    Example: `cuwheels verify dist/torch2.12.0-cu133/*.whl`
    """
    if not wheels:
        raise BadInput("No wheel was named.", "Give the path of one or more wheels.")
    recipes = [load_recipe(name) for name in recipe]
    with Display() as display:
        verdict = verifying.verify(
            wheels, stack, python, recipes, runner, Cache.default(offline), display
        )
    errors = errors_in(verdict.findings)
    if json:
        show_json({"ok": not errors, **asdict(verdict)})
    else:
        show_verdict(verdict.findings, verdict.summary())
    return 1 if errors else 0
