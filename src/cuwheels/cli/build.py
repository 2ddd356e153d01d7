from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display, duration
from cuwheels.cli.output import show, show_json
from cuwheels.cli.plan import describe
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.errors import BadInput
from cuwheels.inputs.environment import active_python, read_environment
from cuwheels.inputs.network import share_settings
from cuwheels.pipeline import build as pipeline
from cuwheels.pipeline.for_environment import check_in, install_in, suits, torch_of
from cuwheels.plan import Plan


def build(
    *recipes: str,
    what: What = DEFAULTS,
    out: Annotated[Path, Parameter(help="Wheels go in a folder per stack here.")] = Path("dist"),
    install: Annotated[
        bool, Parameter(help="Install into --env, or else into the active environment.")
    ] = False,
    runner: options.RunnerOption = "auto",
    jobs: options.JobsOption = None,
    memory: options.MemoryOption = None,
    offline: options.OfflineOption = False,
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False,
    json: options.JsonOption = False,
) -> None:
    """Build and verify wheels.

    Example: `cuwheels build flash-attn --env .venv/bin/python --install`
    """
    if install and not what.env:
        if not (active := active_python()):
            raise BadInput("--install needs an environment.", "Activate one, or pass --env PYTHON.")
        what = replace(what, env=str(active))
    share_settings()
    cache, environment = Cache.default(offline), what.environment()
    plans = what.plans(recipes, environment, cache)
    chosen = pipeline.Options(out, options.make_limits(jobs, memory), runner, not no_cache)
    results = []
    for plan in plans:
        with Display() as display:
            _announce(plan, display)
            if environment is None:
                _warn_of_another_torch(plan, display)
            built = pipeline.build(plan, chosen, cache, display)
            _summarise(built, display)
            if environment:
                check_in(environment, built.wheel, plan, cache, display)
            if environment and install:
                install_in(environment, built.wheel, plan.name, cache)
                display.note(f"Installed into {environment.executable}")
        results.append(describe(plan) | _describe(built))
        if not json:
            show(str(built.wheel))
    if json:
        show_json({"ok": True, "builds": results})


def _announce(plan: Plan, display: Display) -> None:
    targets = " ".join(map(str, plan.targets))
    display.note(f"{plan.name} {plan.version}: targets {targets} (GPUs from {plan.gpu_origin})")
    if unserved := [str(gpu) for gpu, target in plan.served_by.items() if target is None]:
        display.note(f"Not served: {' '.join(unserved)}")
    for note in plan.notes:
        display.note(note)


def _warn_of_another_torch(plan: Plan, display: Display) -> None:
    with suppress(BadInput):  # no environment is active, or it has no CUDA torch
        python = active_python() or "python3"
        torch = torch_of(read_environment(python))
        if not suits(plan.stack, torch):
            display.note(
                f"warning: the active torch is {torch.version}, but this wheel is for "
                f"{plan.stack_file.name}. To build for yours, add --env {python}"
            )


def _summarise(built: pipeline.Built, display: Display) -> None:
    report = built.report
    if built.up_to_date:
        display.note("Up to date.")
        return
    for finding in report.findings:
        display.note(f"{finding.severity} [{finding.code}] {finding.message}")
    display.note(
        f"Built {built.wheel.stat().st_size / 1e6:.1f} MB in {duration(report.seconds)}: "
        f"{report.steps_run} steps run, {report.steps_cached} cached."
    )


def _describe(built: pipeline.Built) -> dict[str, object]:
    return {
        "wheel": str(built.wheel),
        "sha256": built.report.sha256,
        "up_to_date": built.up_to_date,
        "runner": built.report.runner,
        "steps_run": 0 if built.up_to_date else built.report.steps_run,
        "steps_cached": 0 if built.up_to_date else built.report.steps_cached,
        "findings": [asdict(finding) for finding in built.report.findings],
    }
