"""Plans, as text and as JSON."""

from typing import TYPE_CHECKING

from cuwheels.model.arch import Arch
from cuwheels.plan.plan import Plan

if TYPE_CHECKING:
    from cuwheels.user.project.decisions import Decision
    from cuwheels.user.project.planning import ProjectPlan


def describe_plan(plan: Plan) -> dict[str, object]:
    return {
        "recipe": plan.name,
        "version": plan.version,
        "stack": plan.stack_file.name,
        "python": plan.python,
        "platform": plan.platform.name,
        "targets": [target.sm for target in plan.compiled],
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
    return plan.compiled_as(target).sm


def describe_project(planned: "ProjectPlan") -> dict[str, object]:
    return {
        "file": str(planned.project.file),
        "torch": str(planned.torch),
        "pythons": planned.pythons,
        "packages": list(map(_describe_decision, planned.decisions)),
    }


def _describe_decision(decision: "Decision") -> dict[str, object]:
    return {
        "name": decision.package.name,
        "version": decision.version,
        "action": decision.action,
        "reason": decision.reason,
    }


def project_in_words(planned: "ProjectPlan") -> list[str]:
    return [project_heading(planned), *map(decision_in_words, planned.decisions)]


def project_heading(planned: "ProjectPlan") -> str:
    pythons = ", ".join(planned.pythons)
    heading = f"{planned.project.file} has torch {planned.torch}, on Python {pythons}."
    if planned.decisions:
        return heading
    return f"{heading}\nIt has no CUDA extension that needs a build."


def decision_in_words(decision: "Decision") -> str:
    actions = {
        "build": "is built",
        "take": "is taken as it is",
        "leave": "is left alone",
        "failed": "CANNOT BE BUILT",
    }
    package = " ".join(filter(None, [decision.package.name, decision.version]))
    return f"{package} {actions[decision.action]}: {decision.reason.removesuffix('.')}."
