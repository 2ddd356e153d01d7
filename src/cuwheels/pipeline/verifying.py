"""Verifying wheels that already exist."""

from collections.abc import Sequence
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.events import Events
from cuwheels.inputs.locking import Locker
from cuwheels.pipeline.prepare import new_log, start_runner, stub_for
from cuwheels.pipeline.replan import (
    as_claimed,
    plan_for,
    read_origin,
    recipe_for,
    stack_for,
    with_torch_beside,
)
from cuwheels.plan import check_python_version
from cuwheels.run.runner import RunnerName
from cuwheels.run.workspace import work_folder
from cuwheels.spec.catalog import RecipeFile
from cuwheels.spec.lock import Locks
from cuwheels.verify.checks import LockedTarget, verify_wheels
from cuwheels.verify.subject import read_subject
from cuwheels.verify.verdict import Verdict


def verify(
    wheels: Sequence[Path],
    stack: str | None,
    python: str | None,
    recipes: Sequence[RecipeFile],
    runner_name: RunnerName,
    cache: Cache,
    events: Events,
) -> Verdict:
    """Check the wheels as one set, on the stack and Python of the first unless others are given."""
    origins = [read_origin(path) for path in wheels]
    stack_file = stack_for(origins[0], stack)
    own_python = next(filter(None, (origin.python for origin in origins)), None)
    python = check_python_version(python or own_python or stack_file.stack.pythons[0])
    stack_file = with_torch_beside(stack_file, python, origins)
    events.stage(f"verify on {stack_file.name}, Python {python}")
    subjects = [
        read_subject(o.path, plan_for(o, stack_file, python, recipe_for(o, recipes), as_claimed(o)))
        for o in origins
    ]

    locker = Locker(stack_file, cache, events)
    base, toolchain = locker.python(python), locker.toolchain()
    user, stub = base, None
    for plan in filter(None, (subject.plan for subject in subjects)):
        locks = Locks(toolchain, base, locker.recipe(plan.recipe_file, base, toolchain))
        user, stub = user.plus(locks.recipe.pypi["check"]), stub or stub_for(plan, locks, cache)
    runner = start_runner(runner_name, stack_file, toolchain, cache, events)
    with work_folder("verify", True, cache, events) as work:
        target = LockedTarget(user, toolchain, stub)
        return verify_wheels(subjects, target, runner, work, new_log("verify", cache), cache)
