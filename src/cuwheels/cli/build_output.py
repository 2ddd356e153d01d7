"""What became of each build, as text and as JSON."""

from dataclasses import asdict

from cuwheels.build.batch import Outcome
from cuwheels.build.dist import BuiltWheel
from cuwheels.build.quick import QuickBuild
from cuwheels.build.rehearse import Rehearsal
from cuwheels.build.shard import CompiledShard
from cuwheels.build.task import Result
from cuwheels.cli.plan_output import describe_plan
from cuwheels.compiler.server import StepStats
from cuwheels.plan.plan import Plan
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.pip_pins import lines_for_pip
from cuwheels.user.project.uv_pins import lines_for_uv


def describe_rehearsal(rehearsal: Rehearsal) -> dict[str, object]:
    sample = rehearsal.sample
    kinds = {
        kind: {"files": sample.taken[kind], "of_files": count}
        for kind, count in sorted(sample.asked.items())
    }
    return asdict(rehearsal.checked) | {
        "rehearsed": kinds,
        "could_still_fail": rehearsal.could_still_fail,
        "cpu_seconds": rehearsal.cpu_seconds,
    }


def describe_outcome(outcome: Outcome) -> dict[str, object]:
    fields: dict[str, object] = {"recipe": outcome.recipe, "status": outcome.status}
    if outcome.plan:
        fields |= describe_plan(outcome.plan)
    if outcome.error:
        fields["error"] = {"message": outcome.error.message, "fix": outcome.error.fix}
    match outcome.result:
        case BuiltWheel() as built:
            fields |= describe_built(built)
        case Rehearsal() as rehearsal:
            fields |= describe_rehearsal(rehearsal)
        case QuickBuild(stats):
            fields |= _steps(stats)
            fields["compiler_cpu_seconds"] = sum(run.cpu_seconds for run in stats.runs)
        case CompiledShard(shard, files, of_files, stats):
            fields |= {"shard": str(shard), "files": files, "of_files": of_files, **_steps(stats)}
    return fields


def result_in_words(plan: Plan, result: Result) -> str:
    match result:
        case BuiltWheel():
            return "\n".join(map(str, result.wheels))
        case Rehearsal():
            return f"{plan.name}: {result.summary}"
        case QuickBuild():
            return f"Installed {plan.name} {plan.version}. It was not checked."
        case CompiledShard():
            return f"{plan.name}: {result.files} of {result.of_files} CUDA files are in the cache."


def outcome_row(outcome: Outcome) -> tuple[str, str, str]:
    if isinstance(outcome.result, BuiltWheel):
        detail = ", ".join(wheel.name for wheel in outcome.result.wheels)
    elif isinstance(outcome.result, Rehearsal):
        detail = outcome.result.summary
    else:  # a first line that ends in a colon only announces the cause
        detail = str(outcome.error).replace(":\n", ": ", 1).partition("\n")[0]
    return outcome.recipe, outcome.status, detail


def _steps(stats: StepStats) -> dict[str, object]:
    return {"steps_run": stats.steps_run, "steps_cached": stats.steps_cached}


def describe_built(built: BuiltWheel) -> dict[str, object]:
    return {
        "wheel": str(built.wheel),
        "wheels": list(map(str, built.wheels)),
        "sha256": built.report.sha256,
        "up_to_date": built.up_to_date,
        "runner": built.report.runner,
        "steps_run": 0 if built.up_to_date else built.report.steps_run,
        "steps_cached": 0 if built.up_to_date else built.report.steps_cached,
        "findings": [asdict(finding) for finding in built.report.findings],
        "checks": [asdict(check) for check in built.report.checks],
        "in_environment": built.in_environment and asdict(built.in_environment),
    }


def pins_in_words(pins: WheelPins) -> str:
    lines = lines_for_uv(pins) if pins.uses_uv else lines_for_pip(pins)
    return (
        f"To pin these wheels, add this to {pins.listing}, as --write does. "
        f"Then {pins.next_step}.\n\n{lines.rstrip()}"
    )
