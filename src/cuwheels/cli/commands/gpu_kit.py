"""Pack wheels with their GPU checks, for a machine that has a GPU and torch but no network.

Example: `cuwheels gpu-kit dist/torch2.12.0-cu133/*.whl --out kit`
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.filesize import decimal

from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.lookup import find_recipe
from cuwheels.user.gpu_kit.pack import make_kit


def gpu_kit(
    *wheels: Annotated[Path, Parameter(help="Wheels for one torch and one Python.")],
    out: Annotated[Path, Parameter(help="The directory to write.")],
    stack: options.WheelsStackOption = None,
    recipe: options.RecipesOption = (),
    json: options.JsonOption = False,
) -> None:
    if not wheels:
        raise BadInput("No wheel was named.", "Give the path of one or more wheels.")
    recipes = [find_recipe(name, Context()) for name in recipe]
    with Display() as display:
        checked = make_kit(wheels, out, stack, recipes, Context(events=display))
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    if json:
        show_json({"ok": True, "kit": str(out), "size": size, "checks": checked})
        return
    for name in (wheel.name for wheel in wheels if wheel.name not in checked):
        show(f"{name} comes along, but has no GPU check of its own.")
    show(f"Wrote {decimal(size)}. Copy {out} to the GPU machine, and run `python run.py` in it.")
