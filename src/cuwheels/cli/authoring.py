"""The commands that write recipes, stacks and locks: `new`, `lock` and `outdated`."""

from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.authoring.new import draft_recipe, try_recipe, write_new_recipe
from cuwheels.authoring.outdated import Update, find_updates
from cuwheels.authoring.update import follow_upstream, move_pins
from cuwheels.build import BuildOptions
from cuwheels.catalog import DEFAULT_STACK, load_stack
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.model.arch import parse_archs
from cuwheels.model.stack import check_python_version
from cuwheels.plan import GpuRequest
from cuwheels.planner import Request, with_own_matrix
from cuwheels.platforms import DEFAULT_PLATFORM, parse_platforms
from cuwheels.resolve import lock_stack
from cuwheels.runners.runner import RunnerName
from cuwheels.source_tree.repository import find_recipe
from cuwheels.stacks import new_stack, place_stack


def new(
    source: Annotated[str, Parameter(help="A name on PyPI, or the URL of a git repository.")],
    /,
    *,
    ref: Annotated[
        str | None,
        Parameter(help="A version, tag, branch or commit. By default, the newest release."),
    ] = None,
    out: Annotated[
        Path | None,
        Parameter(help="The directory to write to. By default, that of your own recipes."),
    ] = None,
    stack: options.StackOption = DEFAULT_STACK,
    run: Annotated[
        bool,
        Parameter(help="Also run its metadata step and a sampled rehearsal, with no network."),
    ] = False,
    archs: Annotated[
        str | None, Parameter(help="The GPUs to rehearse for. By default, the stack's first.")
    ] = None,
    runner: options.RunnerOption = "auto",
) -> None:
    """Write a pinned recipe for a torch extension, and lock it. Only --run runs any of its code.

    Example: `cuwheels new mamba-ssm --out recipes`
    """
    stack_file = load_stack(stack)
    usual = stack_file.stack.on(DEFAULT_PLATFORM).gpus[:1]
    gpus = parse_archs(archs, machine.gpu_capabilities) if archs else usual
    with Display() as display:
        draft = draft_recipe(source, ref, ctx := Context(events=display))
        path = write_new_recipe(draft, out, stack_file, ctx)
        if run:
            how = BuildOptions(Path("dist"), runner)
            rehearsal = try_recipe(draft, path, stack_file, GpuRequest(gpus, "--archs"), how, ctx)
            display.note(rehearsal.summary)
    show(str(path))


def lock(
    *recipes: options.RecipesArgument,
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
    platform: options.PlatformsOption = (),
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
    pythons, platforms = tuple(map(check_python_version, python)), parse_platforms(platform)
    if torch and cuda:
        gpus = parse_archs(archs, machine.gpu_capabilities) if archs else ()
        made = new_stack(torch, cuda, pythons, torch_index, gpus, gcc, platforms)
        stack_file = place_stack(made, stack)
    elif torch or cuda or torch_index or archs or gcc:
        raise BadInput("A new stack needs both --torch and --cuda.", "See `cuwheels matrix`.")
    else:
        stack_file = load_stack(stack or DEFAULT_STACK)
    with_image = runner in ("auto", "container")
    with Display() as display:
        ctx = Context(events=display)
        named = [find_recipe(name, ctx) for name in recipes]
        own = [each for each in named if each.lock_dir]
        for recipe_file, on in product(own, platforms):
            wanted = with_own_matrix(Request(pythons=pythons), recipe_file)
            listed = () if stack or torch else wanted.stacks
            for each in [load_stack(name) for name in listed] or [stack_file]:
                placed = recipe_file.with_own_locks(each)
                lock_stack(placed, [recipe_file], wanted.pythons, with_image, ctx, on)
        others = [each for each in named if not each.lock_dir]
        if others or not own:
            for on in platforms:
                lock_stack(stack_file, others, pythons, with_image, ctx, on)
    for recipe_file in own:
        show(str(recipe_file.lock_dir))
    if others or not own:
        show(str(stack_file.path))


def outdated(
    *recipes: options.RecipesArgument,
    stack: options.StackOption = DEFAULT_STACK,
    update: Annotated[
        bool,
        Parameter(
            help="Add a stack like --stack for a new torch, and pin new releases for the newest "
            "stack. With recipes named, move the pins that --stack uses."
        ),
    ] = False,
    json: options.JsonOption = False,
) -> None:
    """List newer releases of the recipes' packages, and of a stack's torch and CUDA.

    Example: `cuwheels outdated --update`
    """
    stack_file, changes = load_stack(stack), []
    with Display() as display:
        of_stack, updates = find_updates(recipes, stack_file, ctx := Context(events=display))
        if update and recipes:
            changes = move_pins(recipes, updates, stack_file, ctx)
        elif update:
            changes = follow_upstream(stack_file, [*of_stack, *updates], ctx)
    if json:
        rows = [asdict(each) | {"outdated": each.is_newer} for each in (*of_stack, *updates)]
        show_json({"releases": rows, "changes": changes})
        return
    show_table([("", "pinned", "newest"), *map(_row, (*of_stack, *updates))], indent="")
    for change in changes:
        show(change)
    if not update and any(each.is_newer for each in of_stack):
        torch, cuda = (each.newest if each.is_newer else each.current for each in of_stack)
        show(f"For a stack with those: cuwheels lock --torch {torch} --cuda {cuda}")


def _row(update: Update) -> tuple[str, str, str]:
    newest = update.newest if update.is_newer else "up to date"
    return update.name, update.current, str(newest) if update.newest else "unknown"
