"""What to write into a recipe once it has been built for the first time."""

import tomli_w

from cuwheels.model.platforms import PRIMARY_PLATFORM
from cuwheels.plan.lock_store import source_lock_of
from cuwheels.plan.plan import Plan
from cuwheels.plan.resolve import Build


def proof_to_commit(build: Build) -> str:
    """What a first real build has shown, in the words of a recipe."""
    plan = build.plan
    pin = build.pin
    lines = ["This recipe is now proven, which this machine remembers."]
    lines.append(f"{plan.name} {pin.version} was built from:")
    lines.append(f"  {plan.name}: {pin.identity}")
    for name, source in build.extra_sources.items():
        lines.append(f"  {name} {source.ref}: {source.commit or source.sha256}")
    targets = ""
    if plan.targets:
        targets = f" for {', '.join(target.sm for target in plan.compiled)}"
    variant = ""
    if plan.variant:
        variant = f", as the `{plan.variant}` variant"
    detail = f"{pin.version} was built and verified{targets} on {plan.stack_file.name}{variant}."
    lock = source_lock_of(plan.recipe_file)
    if lock.exists():
        lines.append(f"Commit {lock}, which holds what the recipe does not pin.")
    if pin.unproven:
        edit = f"To tell other machines, delete that pin's `unproven` from {plan.recipe_file.path}."
        return "\n".join([*lines, edit])
    lines.append(f"To tell other machines, put this into {plan.recipe_file.path}:")
    return "\n".join([*lines, tomli_w.dumps({"proof": _proof_with(plan, detail)}).strip()])


def _proof_with(plan: Plan, detail: str) -> dict[str, object]:
    """Make the new `[proof]` table. What was proven on other platforms still holds."""
    level = "built and verified"
    platforms = [plan.platform.name]
    if plan.platform != PRIMARY_PLATFORM:
        detail = f"For {plan.platform.name}, {detail}"
    old = plan.recipe_file.recipe.proof
    if old and old.level == level:
        detail = f"{old.detail} {detail}"
        platforms = [*old.platforms, *platforms]
    proof: dict[str, object] = {"level": level, "detail": detail}
    if platforms != [PRIMARY_PLATFORM.name]:
        proof["platforms"] = platforms
    return proof
