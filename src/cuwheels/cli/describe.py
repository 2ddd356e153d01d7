"""Plans and builds as JSON."""

from dataclasses import asdict

from cuwheels.compile.shares import Shard
from cuwheels.pipeline.build import Built
from cuwheels.pipeline.shard import Share
from cuwheels.plan import Plan
from cuwheels.spec.archs import Arch


def describe_plan(plan: Plan) -> dict[str, object]:
    return {
        "recipe": plan.name,
        "version": plan.version,
        "stack": plan.stack_file.name,
        "python": plan.python,
        "targets": [target.sm for target in plan.cubins],
        "ptx": [target.compute for target in plan.ptx],
        "variant": plan.variant or None,
        "proof": plan.recipe.proof and plan.recipe.proof.level,
        "notes": plan.notes,
        "gpus_from": plan.gpu_origin,
        "gpus": {
            str(gpu): target and code_name(target, plan) for gpu, target in plan.served_by.items()
        },
    }


def code_name(target: Arch, plan: Plan) -> str:
    if not plan.targets:
        return "compiled at run time"
    return target.sm if target not in plan.ptx or target.ptx else target.compute


def describe_share(shard: Shard, share: Share) -> dict[str, object]:
    return {
        "shard": str(shard),
        "files": share.files,
        "of_files": share.of_files,
        "steps_run": share.tally.steps_run,
        "steps_cached": share.tally.steps_cached,
    }


def describe_built(built: Built) -> dict[str, object]:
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
