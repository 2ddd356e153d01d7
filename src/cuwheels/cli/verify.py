from dataclasses import asdict
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_findings, show_json
from cuwheels.diagnose.findings import errors_in
from cuwheels.errors import BadInput
from cuwheels.inputs.network import share_settings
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
    share_settings()
    with Display() as display:
        findings = verifying.verify(
            wheels, stack, python, recipes, runner, Cache.default(offline), display
        )
    errors = errors_in(findings)
    if json:
        show_json({"ok": not errors, "findings": [asdict(finding) for finding in findings]})
    else:
        show_findings(findings)
        unknown = sum(finding.severity == "unknown" for finding in findings)
        show(f"Errors: {len(errors)}. Not checked: {unknown}.")
    return 1 if errors else 0
