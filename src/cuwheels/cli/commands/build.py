"""Build and verify wheels.

Example: `cuwheels build flash-attn --env .venv/bin/python --install`
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from cuwheels.build.batch import Outcome, Planned, build_batch, wheels_of
from cuwheels.build.options import BuildOptions, mode_for
from cuwheels.build.sharding import Shard
from cuwheels.build.time_limit import stopping_within
from cuwheels.cli import options
from cuwheels.cli.build_flags import DEFAULT_BUILD_FLAGS, BuildFlags
from cuwheels.cli.build_output import describe_outcome, outcome_row, pins_in_words, result_in_words
from cuwheels.cli.display import Display, display_for
from cuwheels.cli.output import show, show_error, show_json, show_table
from cuwheels.cli.plan_flags import DEFAULT_PLAN_FLAGS, PlanFlags
from cuwheels.cli.plan_output import decision_in_words, describe_project, project_heading
from cuwheels.cli.project_flags import DEFAULT_PROJECT_FLAGS, ProjectFlags
from cuwheels.context import Context
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.envs.userenv.environment import active_python
from cuwheels.errors import BadInput, CuwheelsError
from cuwheels.plan.planner import plan_all, plan_named
from cuwheels.user.project.pip_pins import lines_for_pip
from cuwheels.user.project.planning import ProjectPlan
from cuwheels.user.project.uv_pins import lines_for_uv
from cuwheels.user.project.write import require_listing, write_pins

# An option, what it does, and the options that cannot go with it.
_CONFLICTS = {
    ("--all", "builds every recipe"): ("a recipe's name", "--project", "--quick"),
    ("--shard", "only fills the cache"): ("--all", "--install", "--no-cache", "--quick", "--write"),
    ("--rehearse", "runs on this machine alone, and writes no wheel"): (
        "--install",
        "--cluster",
        "--shard",
        "--quick",
        "--write",
    ),
    ("--quick", "runs on this machine alone"): ("--cluster",),
}


def build(
    *recipes: options.RecipesArgument,
    plan_flags: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    project_flags: ProjectFlags = DEFAULT_PROJECT_FLAGS,
    write: Annotated[
        bool,
        Parameter(
            help="Pin the built wheels in the --project's pyproject.toml or requirements.txt."
        ),
    ] = False,
    quick: Annotated[
        bool,
        Parameter(
            help="Rebuild and install after an edit. Nothing is checked, and no wheel is kept."
        ),
    ] = False,
    install: Annotated[
        bool, Parameter(help="Install into --env, or else into the active environment.")
    ] = False,
    build_flags: BuildFlags = DEFAULT_BUILD_FLAGS,
    shard: Annotated[
        str | None, Parameter(help="Compile only part I of N into the cache, such as 2/4.")
    ] = None,
    rehearse: Annotated[
        bool,
        Parameter(help="Run the whole build without generating the kernels, and write no wheel."),
    ] = False,
    sample: Annotated[
        int | None,
        Parameter(
            help="Rehearse with only this many files of each kind.",
            validator=validators.Number(gte=0),
        ),
    ] = None,
    pinned_only: Annotated[
        bool, Parameter(help="Refuse a source that has no commit or hash yet, as a release must.")
    ] = False,
    shell: Annotated[bool, Parameter(help="If the build fails, open a shell in it.")] = False,
    verbose: options.VerboseOption = False,
    quiet: options.QuietOption = False,
    json: options.JsonOption = False,
) -> int:
    project = project_flags.project
    rehearse = rehearse or sample is not None
    _refuse_together(
        {
            "a recipe's name": recipes,
            "--all": every_recipe,
            "--project": project,
            "--shard": shard is not None,
            "--rehearse": rehearse,
            "--quick": quick,
            "--install": install,
            "--write": write,
            "--no-cache": build_flags.no_cache,
            "--cluster": build_flags.cluster,
        }
    )
    if write and not project:
        raise BadInput("--write edits a project.", "Name it, as in --project .")
    part = None if shard is None else Shard.parse(shard)
    if (install or quick) and not plan_flags.env:
        plan_flags = replace(plan_flags, env=_active_python("--quick" if quick else "--install"))
    with stopping_within(build_flags.time_limit):
        display = display_for(verbose, quiet)
        ctx = build_flags.context(display)
        request = plan_flags.request(recipes)
        settings = replace(
            build_flags.build_options(),
            mode=mode_for(rehearse, quick, part),
            sample=sample,
            shard=part,
            user=request.user,
            install=install,
            pinned_only=pinned_only,
            on_failure=partial(_enter_build, display) if shell else None,
        )
        if every_recipe:
            return _build_all(plan_all(request, ctx), settings, ctx, display, json)
        if project:
            with display:
                planned = project_flags.plan(request, ctx)
            settings = replace(settings, out=build_flags.out or planned.wheelhouse)
            return _build_project(planned, settings, write, ctx, display, json)
        with display:
            plans = plan_named(request, ctx)
            outcomes = build_batch(plans, settings, ctx, partial(_show_result, display, json))
    if json:
        show_json({"ok": True, "builds": list(map(describe_outcome, outcomes))})
    return 0


def _build_project(
    planned: ProjectPlan,
    settings: BuildOptions,
    write: bool,
    ctx: Context,
    display: Display,
    json: bool,
) -> int:
    """Build and pin all that can be, even if one package fails."""
    if write:
        require_listing(planned.project)
    with display:
        display.note(project_heading(planned))
        for decision in planned.decisions:
            is_warning = decision.is_doubtful or decision.action == "failed"
            tell = display.warning if is_warning else display.note
            tell(decision_in_words(decision))
        report = partial(_show_result, display, json)
        outcomes = build_batch(planned.plans, settings, ctx, report, keep_going=True)
    failed = [each.package.name for each in planned.decisions if each.action == "failed"]
    failed += [outcome.recipe for outcome in outcomes if outcome.error]
    succeeded = [outcome for outcome in outcomes if outcome.recipe not in failed]
    pinned = _pin_wheels(planned, wheels_of(succeeded), write, json)
    if json:
        builds = list(map(describe_outcome, outcomes))
        show_json(
            {"ok": not failed, "builds": builds, "project": describe_project(planned) | pinned}
        )
    if failed:
        names = ", ".join(dict.fromkeys(failed))
        show_error(CuwheelsError(f"Not built: {names}.", "Mend that, or leave it out with --skip."))
    return 1 if failed else 0


def _build_all(
    planned: list[Planned], settings: BuildOptions, ctx: Context, display: Display, json: bool
) -> int:
    outcomes = []

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if outcome.error and outcome.status == "failed":
            with display.paused():
                show_error(outcome.error)

    try:
        with display:
            build_batch(planned, settings, ctx, report, keep_going=True)
    finally:  # also after a stop, when an early failure has long scrolled away
        if not json:
            show_table(map(outcome_row, outcomes), indent="")
    has_failure = any(outcome.status == "failed" for outcome in outcomes)
    ok = any(outcome.result for outcome in outcomes) and not has_failure
    if json:
        show_json({"ok": ok, "builds": list(map(describe_outcome, outcomes))})
    return 0 if ok else 1


def _show_result(display: Display, json: bool, outcome: Outcome) -> None:
    with display.paused():
        if outcome.error:
            show_error(outcome.error)
        elif outcome.plan and outcome.result and not json:
            show(result_in_words(outcome.plan, outcome.result))


def _pin_wheels(
    planned: ProjectPlan, wheels: list[Path], write: bool, json: bool
) -> dict[str, object]:
    """Write or show the lines that pin the wheels, and return them for --json."""
    if not wheels:
        return {}
    pins = planned.pins_for(wheels)
    written = list(map(str, write_pins(pins))) if write else []
    if write and not json:
        show(f"\nEdited {' and '.join(written)}. Now {pins.next_step}.")
    elif not json:
        show(f"\n{pins_in_words(pins)}")
    return {"uv_lines": lines_for_uv(pins), "pip_lines": lines_for_pip(pins), "written": written}


def _active_python(option: str) -> str:
    python = active_python()
    if python is None:
        raise BadInput(f"{option} needs an environment.", "Activate one, or pass --env PYTHON.")
    return str(python)


def _refuse_together(given: dict[str, object]) -> None:
    for (option, reason), others in _CONFLICTS.items():
        clashing = [other for other in others if given[other]]
        if given[option] and clashing:
            raise BadInput(f"{option} {reason}.", f"Leave out {' and '.join(clashing)}.")


def _enter_build(display: Display, workspace: Workspace, failure: CuwheelsError) -> None:
    with display.paused():
        show_error(failure)
        print(
            "This shell is in the build's copy of the source. `exit` removes it.", file=sys.stderr
        )
        workspace.open_shell("src")
