from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display, duration
from cuwheels.cli.output import show, show_json
from cuwheels.cli.plan import describe
from cuwheels.inputs.network import share_settings
from cuwheels.pipeline import build as pipeline
from cuwheels.plan import Plan
from cuwheels.spec.catalog import DEFAULT_STACK


def build(
    *recipes: str,
    stack: options.StackOption = DEFAULT_STACK,
    python: options.PythonOption = None,
    archs: options.ArchsOption = None,
    out: Annotated[Path, Parameter(help="Wheels go in a folder per stack here.")] = Path("dist"),
    runner: options.RunnerOption = "auto",
    jobs: options.JobsOption = None,
    memory: options.MemoryOption = None,
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False,
    json: options.JsonOption = False,
) -> None:
    """Build and verify wheels.

    Example: `cuwheels build xformers --archs 12.0`
    """
    plans = options.make_plans(recipes, stack, python, archs)
    chosen = pipeline.Options(out, options.make_limits(jobs, memory), runner, not no_cache)
    share_settings()
    results = []
    for plan in plans:
        with Display() as display:
            _announce(plan, display)
            built = pipeline.build(plan, chosen, Cache.default(), display)
            _summarise(built, display)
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
