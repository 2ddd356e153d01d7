from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import duration
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.cli.planning import DEFAULTS, What
from cuwheels.inputs.network import share_settings
from cuwheels.machine import Limits
from cuwheels.plan import Plan


def plan(*recipes: str, what: What = DEFAULTS, json: options.JsonOption = False) -> None:
    """Show what would be built, with time and memory estimates.

    Example: `cuwheels plan flash-attn --archs "8.6 9.0"`
    """
    share_settings()
    plans, limits = what.plans(recipes, what.environment(), Cache.default()), options.make_limits()
    if json:
        show_json({"builds": [describe(each) | _estimates(each, limits) for each in plans]})
        return
    for each in plans:
        show(f"{each.name} {each.version} for Python {each.python}")
        show(f"  GPUs from {each.gpu_origin}:")
        served = each.served_by.items()
        rows = [(str(gpu), str(t.sm + "+PTX" * t.ptx) if t else "not served") for gpu, t in served]
        show_table(rows, indent="    ")
        at_once, memory = _steps_at_once(each, limits), each.recipe.cost.step_memory_gib
        show(
            f"  Memory: up to {memory:g} GiB a step, so {at_once} of {limits.cores} cores can work"
        )
        if each.cpu_minutes:
            show(f"  Time with an empty cache: about {duration(each.cpu_minutes * 60 / at_once)}")
        for note in each.notes:
            show(f"  {note}")


def describe(plan: Plan) -> dict[str, object]:
    return {
        "recipe": plan.name,
        "version": plan.version,
        "stack": plan.stack_file.name,
        "python": plan.python,
        "targets": [target.sm for target in plan.targets],
        "ptx": [target.compute for target in plan.targets if target.ptx],
        "notes": plan.notes,
        "gpus_from": plan.gpu_origin,
        "gpus": {str(gpu): target and target.sm for gpu, target in plan.served_by.items()},
    }


def _estimates(plan: Plan, limits: Limits) -> dict[str, object]:
    return {
        "cpu_minutes": plan.cpu_minutes,
        "step_memory_gib": plan.recipe.cost.step_memory_gib,
        "steps_at_once": _steps_at_once(plan, limits),
    }


def _steps_at_once(plan: Plan, limits: Limits) -> int:
    fitting = int(limits.memory / 2**30 / plan.recipe.cost.step_memory_gib)
    return max(1, min(limits.cores, fitting))
