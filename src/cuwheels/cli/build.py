from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.build_all import build_every_recipe
from cuwheels.cli.describe import describe_built, describe_plan
from cuwheels.cli.display import Display, duration
from cuwheels.cli.output import show, show_json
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
    every_recipe: Annotated[
        bool, Parameter(name="--all", help="Build every recipe of the stack, and end with a table.")
    ] = False,
    out: Annotated[Path, Parameter(help="Wheels go in a folder per stack here.")] = Path("dist"),
    install: Annotated[
        bool, Parameter(help="Install into --env, or else into the active environment.")
    ] = False,
    runner: options.RunnerOption = "auto",
    jobs: options.JobsOption = None,
    memory: options.MemoryOption = None,
    offline: options.OfflineOption = False,
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False,
    pinned_only: Annotated[
        bool, Parameter(help="Refuse a source that has no commit or hash yet, as a release must.")
    ] = False,
    json: options.JsonOption = False,
) -> int:
    """Build and verify wheels.

    Example: `cuwheels build flash-attn --env .venv/bin/python --install`
    """
    if install and not what.env:
        if not (active := active_python()):
            raise BadInput("--install needs an environment.", "Activate one, or pass --env PYTHON.")
        what = replace(what, env=str(active))
    share_settings()
    cache, environment = Cache.default(offline), what.environment()
    limits = options.make_limits(jobs, memory)
    chosen = pipeline.Options(out, limits, runner, not no_cache, pinned_only=pinned_only)

    def build_one(plan: Plan) -> pipeline.Built:
        with Display() as display:
            _announce(plan, display)
            if environment is None:
                _warn_of_another_torch(plan, display)
            built = pipeline.build(plan, chosen, cache, display)
            _summarise(built, display)
            if environment:
                check_in(environment, built.wheels, plan, cache, display)
            if environment and install:
                install_in(environment, built.wheels, plan, cache)
                display.note(f"Installed into {environment.executable}")
        return built

    if every_recipe:
        if recipes or what.ref or what.source or what.variant:
            raise BadInput(
                "--all builds each recipe as it is pinned.",
                "Name no recipe, --ref, --source or --variant.",
            )
        return build_every_recipe(what, environment, cache, build_one, json)
    results = []
    for plan in what.plans(recipes, environment, cache):
        built = build_one(plan)
        results.append(describe_plan(plan) | describe_built(built))
        if not json:
            show("\n".join(map(str, built.wheels)))
    if json:
        show_json({"ok": True, "builds": results})
    return 0


def _announce(plan: Plan, display: Display) -> None:
    targets = " ".join(map(str, plan.targets)) or "none"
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
