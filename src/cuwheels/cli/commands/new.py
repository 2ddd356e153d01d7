"""Write a pinned recipe for a torch extension, and lock it. Only --run runs any of its code.

Example: `cuwheels new mamba-ssm --out recipes`
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.authoring.new import draft_recipe, try_recipe, write_new_recipe
from cuwheels.build.options import BuildOptions
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.context import Context
from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack
from cuwheels.plan.targets import GpuRequest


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
    stack_file = load_stack(stack)
    gpus = stack_file.stack.on(HOST_PLATFORM).gpus[:1]
    if archs:
        gpus = parse_archs(archs, machine.gpu_capabilities)
    with Display() as display:
        ctx = Context(events=display)
        draft = draft_recipe(source, ref, ctx)
        path = write_new_recipe(draft, out, stack_file, ctx)
        if run:
            request = GpuRequest(gpus, "--archs")
            rehearsal = try_recipe(
                draft, path, stack_file, request, BuildOptions(runner=runner), ctx
            )
            display.note(rehearsal.summary)
    show(str(path))
