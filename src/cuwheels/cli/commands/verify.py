"""Check that wheels will load and run on a stack, each alone and all together.

Example: `cuwheels verify dist/torch2.12.0-cu133/*.whl`
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.check.verify import verify_files
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show_json, show_report
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.model.findings import errors_in
from cuwheels.plan.lookup import find_recipe


def verify(
    *wheels: Annotated[Path, Parameter(help="The wheels' files.")],
    stack: options.WheelsStackOption = None,
    python: options.PythonOption = None,
    recipe: options.RecipesOption = (),
    runner: options.RunnerOption = "auto",
    offline: options.OfflineOption = False,
    json: options.JsonOption = False,
) -> int:
    if not wheels:
        raise BadInput("No wheel was named.", "Give the path of one or more wheels.")
    recipes = [find_recipe(name, Context()) for name in recipe]
    with Display() as display:
        ctx = Context(events=display, offline=offline)
        checked = verify_files(wheels, stack, python, recipes, runner, ctx)
    errors = errors_in(checked.findings)
    if json:
        show_json({"ok": not errors, **asdict(checked)})
    else:
        show_report(checked.findings, checked.summary())
    return 1 if errors else 0
