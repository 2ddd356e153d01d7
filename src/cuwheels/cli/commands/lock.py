"""Pin a stack and its recipes' requirements by hash, or make a new stack.

Only locks that are missing, or whose recipe or stack has changed, are written. To move to
newer packages, delete the lock first. With no recipe named, all that suit the stack are locked.
A recipe that is named also gets a commit or hash for each source that has none yet.

Example: `cuwheels lock --torch 2.13.0 --cuda 13.3 --python 3.12 3.13`
"""

from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.authoring.lock import lock_recipes
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.context import Context
from cuwheels.envs.runners.runner import RunnerName
from cuwheels.errors import BadInput
from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import parse_platforms
from cuwheels.model.stack import parse_pythons
from cuwheels.plan.catalog import load_stack
from cuwheels.plan.lookup import find_recipe
from cuwheels.plan.stacks import is_wheel, new_stack, place_stack, stack_for_versions


def lock(
    *recipes: options.RecipesArgument,
    stack: Annotated[
        str | None,
        Parameter(help="The stack to lock. With --torch, the name or file of the new one."),
    ] = None,
    python: Annotated[
        tuple[str, ...],
        Parameter(help="Python versions, such as 3.12,3.13.", consume_multiple=True),
    ] = (),
    torch: Annotated[
        tuple[str, ...],
        Parameter(help="Make a new stack for this version, or these wheel files or URLs."),
    ] = (),
    cuda: Annotated[
        str | None,
        Parameter(help="The new stack's toolkit, such as 13.3. By default, one that suits torch."),
    ] = None,
    torch_index: Annotated[str | None, Parameter(help="Its index for torch, if not PyPI.")] = None,
    archs: Annotated[str | None, Parameter(help="The GPUs that it serves.")] = None,
    gcc: Annotated[str | None, Parameter(help="Its gcc version.")] = None,
    platform: options.PlatformsOption = (),
    runner: Annotated[
        RunnerName,
        Parameter(
            help="With sandbox or host, the container's image is left unlocked.",
            env_var="CUWHEELS_RUNNER",
        ),
    ] = "auto",
) -> None:
    pythons = parse_pythons(python)
    platforms = parse_platforms(platform)
    stack_file = load_stack(stack) if stack and not torch else None
    has_settings = any([cuda, stack, torch_index, archs, gcc])
    if len(torch) == 1 and not is_wheel(torch[0]) and not has_settings:
        stack_file = stack_for_versions(torch[0], None, next(iter(pythons), None))
    elif torch:
        gpus = parse_archs(archs, machine.gpu_capabilities) if archs else ()
        made = new_stack(torch, cuda, pythons, torch_index, gpus, gcc, platforms)
        stack_file = place_stack(made, stack)
    elif cuda or torch_index or archs or gcc:
        raise BadInput("A new stack needs --torch.", "`cuwheels matrix` lists the known builds.")
    with_image = runner in ("auto", "container")
    with Display() as display:
        ctx = Context(events=display)
        named = [find_recipe(name, ctx) for name in recipes]
        places = lock_recipes(named, stack_file, pythons, platforms, with_image, ctx)
    for place in places:
        show(str(place))
