"""The commands that check: `verify`, `gpu-kit`, `reproduce`, `doctor` and `install`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.filesize import decimal

from cuwheels.build import reproduce_wheel
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_findings, show_json, show_report, show_table
from cuwheels.context import Context
from cuwheels.doctor import diagnose
from cuwheels.errors import BadInput
from cuwheels.findings import errors_in
from cuwheels.gpu_kit.pack import make_kit
from cuwheels.install import install_packages
from cuwheels.machine import read_hardware
from cuwheels.source_tree.repository import find_recipe
from cuwheels.units import parse_size
from cuwheels.userenv.environment import read_user_env, usual_python
from cuwheels.verify import verify_files


def verify(
    *wheels: Annotated[Path, Parameter(help="The wheels' files.")],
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


def gpu_kit(
    *wheels: Annotated[Path, Parameter(help="Wheels for one torch and one Python.")],
    out: Annotated[Path, Parameter(help="The directory to write.")],
    stack: options.OwnStackOption = None,
    recipe: options.RecipesOption = (),
    json: options.JsonOption = False,
) -> None:
    """Pack wheels with their GPU checks, for a machine that has a GPU and torch but no network.

    Example: `cuwheels gpu-kit dist/torch2.12.0-cu133/*.whl --out kit`
    """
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


def reproduce(
    wheel: Annotated[Path, Parameter(help="A wheel that cuwheels built.")],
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
    recipes = [find_recipe(name, Context()) for name in recipe]
    allowed = parse_size(memory, "--memory") if memory else None
    with Display() as display:
        ctx = Context(events=display, jobs=jobs, memory=allowed)
        differences = reproduce_wheel(wheel, stack, recipes, ref, runner, ctx)
    if json:
        show_json({"ok": not differences, "differences": differences})
    else:
        verdict = "Not reproduced:" if differences else "Reproduced: the sha256 is the same."
        show("\n  ".join([verdict, *differences]))
    return 1 if differences else 0


def doctor(
    *wheels: Annotated[Path, Parameter(help="Wheels to check in place of what is installed.")],
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> int:
    """Say whether an environment's CUDA packages, or the given wheels, will load and run.

    Example: `cuwheels doctor --env .venv/bin/python --gpu 12.0 --driver 580.95.05`
    """
    hardware, user = read_hardware(gpu, driver), read_user_env(env or usual_python())
    found = diagnose(user, wheels, hardware, Context())
    errors = errors_in(found.findings)
    if json:
        show_json({"ok": not errors, **asdict(found)})
        return 1 if errors else 0
    show_table([(name, text or "none") for name, text in found.environment.items()], indent="")
    show()
    if found.packages:
        rows = [(p.name, p.version, p.loads, p.runs) for p in found.packages]
        show_table([("Package", "Version", "Loads", "Runs on the GPUs"), *rows], indent="")
        show()
    show_report(found.findings)
    return 1 if errors else 0


def install(
    *names: Annotated[str, Parameter(help="Packages, such as flash-attn==2.8.3.")],
    index: Annotated[
        str, Parameter(help="A published site, a package index, or a directory such as dist.")
    ],
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> None:
    """Install the wheels that fit your torch, Python and GPU. Nothing is compiled.

    Example: `cuwheels install flash-attn --index https://example.org/wheels`
    """
    if not names:
        raise BadInput("No package was named.", "Name one, as in `cuwheels install flash-attn`.")
    hardware, user = read_hardware(gpu, driver), read_user_env(env or usual_python())
    with Display() as display:
        files, findings = install_packages(names, index, user, hardware, Context(events=display))
    if json:
        show_json({"ok": True, "installed": files, "findings": list(map(asdict, findings))})
        return
    show_findings(findings)
    show("\n".join(f"Installed {file}" for file in files))
