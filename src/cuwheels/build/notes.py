"""What a build tells the user before it starts, and when it has ended."""

from contextlib import suppress

from cuwheels.build.dist import BuiltWheel
from cuwheels.build.rehearse import Rehearsal
from cuwheels.context import Events
from cuwheels.envs.userenv.environment import read_user_env, usual_python
from cuwheels.errors import BadInput
from cuwheels.model.findings import CheckReport
from cuwheels.plan.plan import Plan
from cuwheels.plan.stacks import suits_torch
from cuwheels.util import format_duration


def announce(plan: Plan, events: Events) -> None:
    targets = " ".join(map(str, plan.targets)) or "none"
    wheel = f"{plan.name} {plan.version}"
    if plan.platform.is_cross:
        wheel += f" for {plan.platform.name}"
    events.note(f"{wheel}: targets {targets} (GPUs from {plan.gpus_from})")
    unserved = [str(gpu) for gpu, target in plan.served_by.items() if target is None]
    if unserved:
        events.note(f"Not served: {' '.join(unserved)}")
    for note in plan.notes:
        events.note(note)
    for warning in plan.warnings:
        events.warning(warning)


def warn_of_another_torch(plan: Plan, events: Events) -> None:
    with suppress(BadInput):  # no environment is active, or it has no CUDA torch
        python = usual_python()
        torch = read_user_env(python).cuda_torch()
        if not suits_torch(plan.stack, torch):
            events.warning(
                f"the active torch is {torch.version}, but this wheel is for "
                f"{plan.stack_file.name}. To build for yours, add --env {python}"
            )


def note_checks(checked: CheckReport, events: Events) -> None:
    for finding in checked.findings:
        events.note(f"{finding.severity} [{finding.code}] {finding.message}")
    for line in checked.summary():
        events.note(line)


def note_wheel(built: BuiltWheel, events: Events) -> None:
    report = built.report
    note_checks(CheckReport(report.checks, report.findings), events)
    if built.up_to_date:
        events.note("Up to date.")
        return
    events.note(
        f"Built {built.wheel.stat().st_size / 1e6:.1f} MB in {format_duration(report.seconds)}: "
        f"{report.steps_run} steps run, {report.steps_cached} cached."
    )


def note_rehearsal(rehearsal: Rehearsal, events: Events) -> None:
    note_checks(rehearsal.checked, events)
    sample = rehearsal.sample
    for kind, count in sorted(sample.asked.items()):
        events.note(f"{kind}: {sample.taken[kind]} of {count} files")
    if rehearsal.could_still_fail:
        lines = ["A real build could still fail on:", *rehearsal.could_still_fail]
        events.note("\n- ".join(lines))
