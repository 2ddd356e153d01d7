from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.errors import BadInput, NoPin, Unresolvable
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source_locking import with_fixed_sources
from cuwheels.machine import gpu_capabilities
from cuwheels.pipeline.build_all import recipes_of
from cuwheels.pipeline.image import lock_image
from cuwheels.plan import check_python_version, make_plan
from cuwheels.run.runner import RunnerName
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import (
    DEFAULT_STACK,
    RecipeFile,
    StackFile,
    load_recipe,
    load_stack,
    stack_names,
)
from cuwheels.spec.facts import known_toolkit
from cuwheels.spec.feasibility import check_stack
from cuwheels.spec.folders import user_folder
from cuwheels.spec.new_stack import new_stack, stack_name
from cuwheels.spec.stack import Stack


def lock(
    *recipes: str,
    stack: Annotated[
        str | None,
        Parameter(help="The stack to lock. With --torch, the name or file of the new one."),
    ] = None,
    python: Annotated[
        tuple[str, ...], Parameter(help="Python versions.", consume_multiple=True)
    ] = (),
    torch: Annotated[
        tuple[str, ...],
        Parameter(help="Make a new stack for this version, or these wheel files or URLs."),
    ] = (),
    cuda: Annotated[str | None, Parameter(help="The new stack's toolkit, such as 13.3.")] = None,
    torch_index: Annotated[str | None, Parameter(help="Its index for torch, if not PyPI.")] = None,
    archs: Annotated[str | None, Parameter(help="The GPUs that it serves.")] = None,
    gcc: Annotated[str | None, Parameter(help="Its gcc version.")] = None,
    runner: Annotated[
        RunnerName,
        Parameter(
            help="With sandbox or host, the container's image is left unlocked.",
            env_var="CUWHEELS_RUNNER",
        ),
    ] = "auto",
) -> None:
    """Pin a stack and its recipes' requirements by hash, or make a new stack.

    Only locks that are missing, or whose recipe or stack has changed, are written. To move to
    newer packages, delete the lock first. With no recipe named, all that suit the stack are locked.
    A recipe that is named also gets a commit or hash for each source that has none yet.

    Example: `cuwheels lock --torch 2.13.0 --cuda 13.3 --python 3.12 3.13`
    """
    pythons = tuple(map(check_python_version, python))
    if torch and cuda:
        gpus = parse_archs(archs, gpu_capabilities) if archs else ()
        stack_file = _place(new_stack(torch, cuda, pythons, torch_index, gpus, gcc), stack)
    elif torch or cuda or torch_index or archs or gcc:
        raise BadInput("A new stack needs both --torch and --cuda.", "See `cuwheels matrix`.")
    else:
        stack_file = load_stack(stack or DEFAULT_STACK)
    pythons = pythons or stack_file.stack.pythons
    check_stack(stack_file.stack, pythons, known_toolkit(stack_file.stack.cuda))
    named = [load_recipe(name) for name in recipes]
    with Display() as display:
        locker = Locker(stack_file, Cache.default(), display, refresh_stale=True)
        for version in pythons:
            locker.python(version)
            for recipe_file in named:
                locker.locks(recipe_file, version)
            for recipe_file in [] if named else recipes_of(stack_file):
                _lock_if_it_suits(recipe_file, version, locker)
        for recipe_file in named:
            with suppress(NoPin):  # it may be meant for --ref
                with_fixed_sources(make_plan(recipe_file, stack_file), locker.cache, display)
        if runner in ("auto", "container"):
            lock_image(stack_file, display)
    show(str(stack_file.path))


def _lock_if_it_suits(recipe_file: RecipeFile, python: str, locker: Locker) -> None:
    try:
        recipe_file.recipe.pin_for(locker.stack_file.stack)
        locker.locks(recipe_file, python)
    except (NoPin, Unresolvable) as error:
        locker.events.note(f"Not locked: {recipe_file.name} for Python {python}. {error.message}")


def _place(stack: Stack, chosen: str | None) -> StackFile:
    """Where a new stack goes. It never replaces another."""
    name = chosen or stack_name(stack)
    is_path = name.endswith(".toml")
    path = Path(name).absolute() if is_path else user_folder("stacks") / f"{name}.toml"
    if not (path.exists() or (not is_path and name in stack_names())):
        return StackFile(path, stack)
    existing = load_stack(name)
    if existing.stack != stack:
        raise BadInput(
            f"{existing.path} is already a stack, with other settings.",
            f"Use it with --stack {name} and no --torch, or name the new one with --stack.",
        )
    return existing
