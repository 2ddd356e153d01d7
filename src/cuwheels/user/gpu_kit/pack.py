"""Putting wheels, their dependencies and their GPU checks into a kit."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cuwheels.check.distribution import read_wheel
from cuwheels.check.smoke import GPU_SCRIPT_RUNNER
from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.http import download, project_files
from cuwheels.model.lock import PypiPackage
from cuwheels.plan.catalog import RecipeFile
from cuwheels.plan.locker import Locker
from cuwheels.plan.origin import (
    WheelOrigin,
    claimed_source,
    plan_for,
    platform_of,
    read_origin,
    recipe_for,
    stack_for,
    torch_beside,
)
from cuwheels.plan.plan import Plan
from cuwheels.util import file_digest, remove_tree

KIT_FILE = "kit.json"


def make_kit(
    wheels: Sequence[Path],
    out: Path,
    stack: str | None,
    recipes: Sequence[RecipeFile],
    ctx: Context,
) -> list[str]:
    """Write the kit, in place of an earlier one. Return the wheels that it checks."""
    if out.exists() and any(out.iterdir()) and not (out / KIT_FILE).exists():
        raise BadInput(f"{out} holds other files than a kit.", "Give a new or empty directory.")
    origins = [read_origin(path) for path in dict.fromkeys(wheels)]
    torch, python = _torch_and_python(origins)
    plans = _plans_with_checks(origins, stack, python, recipes)
    out.mkdir(parents=True, exist_ok=True)
    # The wheels may be those of the earlier kit.
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        for origin in origins:
            shutil.copy(origin.path, scratch)
        for package in _dependencies(origins, list(plans.values()), ctx):
            _download(package, Path(scratch), ctx)
        remove_tree(out / "wheels")
        shutil.copytree(scratch, out / "wheels")
    (out / "wheels").chmod(0o755)
    remove_tree(out / "checks")
    (out / "checks").mkdir()
    shutil.copy(GPU_SCRIPT_RUNNER, out / "checks")
    checks = {}
    for name, plan in plans.items():
        script = out / "checks" / f"{plan.name}-gpu.py"
        script.write_bytes(plan.gpu_check or b"")
        script.with_suffix(".json").write_text(
            json.dumps(read_wheel(out / "wheels" / name).code_files)
        )
        checks[name] = {"script": script.name, "seconds": plan.recipe.check.seconds}
    rpaths = [entry for plan in plans.values() for entry in plan.recipe.wheel.rpath]
    kit = {
        "format": 1,
        "python": python,
        "machine": platform_of(origins).machine,
        "torch": torch,
        "files": {path.name: file_digest(path) for path in sorted((out / "wheels").iterdir())},
        "checks": checks,
        "check_files": {
            path.name: file_digest(path) for path in sorted((out / "checks").iterdir())
        },
        "neighbours": sorted({Path(entry).parts[0] for entry in rpaths}),
    }
    (out / KIT_FILE).write_text(json.dumps(kit, indent=1) + "\n")
    shutil.copy(Path(__file__).with_name("run.py"), out)
    return list(checks)


def _torch_and_python(origins: Sequence[WheelOrigin]) -> tuple[str, str]:
    names = [origin.name for origin in origins]
    twice = [name for name in names if names.count(name) > 1]
    if twice:
        raise BadInput(f"There are several wheels of {twice[0]}.", "Make a kit for each.")
    built_for = {(o.record.torch.version, o.record.python) for o in origins if o.record}
    if not built_for:
        raise BadInput("None of the wheels has a record.", "Give wheels that cuwheels built.")
    if len(built_for) > 1:
        listed = "; ".join(f"torch {torch}, Python {python}" for torch, python in sorted(built_for))
        raise BadInput(f"The wheels were built for {listed}.", "Make a kit for each of those.")
    return built_for.pop()


def _plans_with_checks(
    origins: Sequence[WheelOrigin], stack: str | None, python: str, recipes: Sequence[RecipeFile]
) -> dict[str, Plan]:
    """By the wheel's file name. Any other wheel only comes along."""
    plans = {}
    for origin in (origin for origin in origins if origin.record):
        recipe_file = recipe_for(origin, recipes)
        plan = plan_for(
            origin, stack_for(origin, stack), python, recipe_file, claimed_source(origin)
        )
        if plan and plan.gpu_check and origin.name == plan.recipe.wheel_name:
            plans[origin.path.name] = plan
    if not plans:
        fix = "Pass a --recipe that has `gpu` under [check]."
        raise BadInput("No recipe gives a GPU check for any of these wheels.", fix)
    return plans


def _dependencies(
    origins: Sequence[WheelOrigin], plans: Sequence[Plan], ctx: Context
) -> list[PypiPackage]:
    """What the recipes' checks need beyond torch, at the versions that `verify` uses."""
    packages: dict[str, PypiPackage] = {}
    for plan in plans:
        torch = torch_beside(plan.stack_file, plan.python, origins)
        locker = Locker(plan.stack_file, plan.platform, ctx, built_torch=torch)
        locks = locker.locks(plan.recipe_file, plan.python)
        packages |= {package.name: package for package in locks.recipe.pypi["check"]}
    given = {origin.name for origin in origins}
    return [package for name, package in packages.items() if name not in given]


def _download(package: PypiPackage, directory: Path, ctx: Context) -> None:
    ctx.events.stage(f"fetch {package.name} {package.version}")
    files = (f for f in project_files(package.name, "wheel") if f.version == package.version)
    # An index need not list hashes, and then only the download can tell.
    for file in files:
        if file.digests.get("sha256") in (None, *package.sha256):
            path = directory / Path(file.filename).name
            if download(file.url, path, package.name, ctx.events) in package.sha256:
                return
            path.unlink()
    message = f"The index has no wheel of {package.name} {package.version} with the locked hash."
    raise FetchFailed(message, "Check your index settings.")
