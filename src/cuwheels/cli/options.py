"""Options that several commands share, and turning them into plans and limits."""

import os
import re
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.errors import BadInput
from cuwheels.machine import Limits
from cuwheels.plan import Plan, make_plan, requested_gpus
from cuwheels.run.choose import RunnerName
from cuwheels.spec.catalog import load_recipe, load_stack, recipe_names

StackOption = Annotated[str, Parameter(help="A stack's name, or the path of its file.")]
OwnStackOption = Annotated[
    str | None, Parameter(help="A stack's name or file. By default, the wheel's own.")
]
PythonOption = Annotated[
    str | None, Parameter(help="The Python version, such as 3.13. By default, the stack's first.")
]
ArchsOption = Annotated[
    str | None,
    Parameter(
        help="GPUs to serve, such as '8.6 9.0a' or native. Wins over TORCH_CUDA_ARCH_LIST, "
        "which wins over the stack."
    ),
]
RecipesOption = Annotated[
    tuple[str, ...], Parameter(help="The file of a recipe that does not ship with cuwheels.")
]
RunnerOption = Annotated[RunnerName, Parameter(help="auto takes the first that starts.")]
JobsOption = Annotated[
    int | None, Parameter(help="Compilers to run at once. By default, one per usable core.")
]
MemoryOption = Annotated[
    str | None,
    Parameter(help="Memory for the compilers, such as 16G. By default, most of what is free."),
]
JsonOption = Annotated[bool, Parameter(help="Print only JSON on standard output.")]

# The rest is for cuwheels, the build system and the page cache.
SHARE_OF_FREE_MEMORY = 0.9


def make_plans(
    recipes: Sequence[str], stack: str, python: str | None, archs: str | None
) -> list[Plan]:
    if not recipes:
        raise BadInput("No recipe was named.", f"Choose from: {', '.join(recipe_names())}.")
    stack_file = load_stack(stack)
    from_environment = os.environ.get("TORCH_CUDA_ARCH_LIST")
    request = requested_gpus(stack_file.stack, archs, from_environment, machine.gpu_capabilities)
    return [make_plan(load_recipe(name), stack_file, request, python) for name in recipes]


def make_limits(jobs: int | None = None, memory: str | None = None) -> Limits:
    if jobs is not None and jobs < 1:
        raise BadInput(f"--jobs {jobs} would run nothing.", "Give 1 or more.")
    free = int(machine.usable_memory() * SHARE_OF_FREE_MEMORY)
    return Limits(jobs or machine.usable_cores(), min(free, _size(memory)) if memory else free)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT]?)(?:I?B)?", text.strip().upper())
    if not match or not float(match[1]):
        raise BadInput(f"--memory {text} is not a size.", "Write it like 16G or 512M.")
    return int(float(match[1]) * {"M": 2**20, "T": 2**40}.get(match[2], 2**30))
