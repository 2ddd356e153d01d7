"""Plans, as text and as JSON."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from cuwheels.model.arch import Arch
from cuwheels.plan.plan import Plan

if TYPE_CHECKING:
    from cuwheels.user.project.planning import ProjectPlan


def describe_plan(plan: Plan) -> dict[str, object]:
    return {
        "recipe": plan.name,
        "version": plan.version,
        "stack": plan.stack_file.name,
        "python": plan.python,
        "platform": plan.platform.name,
        "targets": [target.sm for target in plan.cubins],
        "ptx": [target.compute for target in plan.ptx],
        "variant": plan.variant or None,
        "proof": plan.recipe.proof and plan.recipe.proof.level,
        "notes": plan_notes(plan),
        "gpus_from": plan.gpu_origin,
        "gpus": {
            str(gpu): target and code_name(target, plan) for gpu, target in plan.served_by.items()
        },
    }


def plan_notes(plan: Plan) -> list[str]:
    return [*plan.notes, *(f"warning: {warning}" for warning in plan.warnings)]


def code_name(target: Arch, plan: Plan) -> str:
    if not plan.targets:
        return "compiled at run time"
    if plan.is_ptx_only(target) and not target.ptx:
        return target.compute
    return plan.compiled_as(target).sm


def describe_project(planned: "ProjectPlan") -> dict[str, object]:
    return {
        "file": str(planned.project.file),
        "torch": str(planned.torch),
        "pythons": planned.pythons,
        "packages": list(map(asdict, planned.decisions)),
    }


def project_in_words(planned: "ProjectPlan") -> list[str]:
    actions = {
        "build": "built",
        "take": "taken as it is",
        "leave": "left alone",
        "no recipe": "NOT BUILT, with no recipe",
    }
    lines = [
        f"{planned.project.file} has torch {planned.torch}, on Python {', '.join(planned.pythons)}."
    ]
    for each in planned.decisions:
        package = " ".join(filter(None, [each.name, each.version]))
        lines.append(f"{package} is {actions[each.action]}: {each.reason}.")
    if planned.decisions:
        return lines
    return [*lines, "It has no CUDA extension that needs a build."]
