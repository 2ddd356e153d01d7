"""Options that several commands share, and the limits that they set."""

import re
from typing import Annotated

from cyclopts import Parameter

from cuwheels import machine
from cuwheels.errors import BadInput
from cuwheels.machine import Limits
from cuwheels.run.runner import RunnerName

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
AllOption = Annotated[bool, Parameter(name="--all", help="Every recipe that suits the stack.")]
RecipesOption = Annotated[
    tuple[str, ...], Parameter(help="The file of a recipe that does not ship with cuwheels.")
]
RefOption = Annotated[
    str | None,
    Parameter(help="Another version, tag, branch, full commit, or ref such as pull/1262/head."),
]
OfflineOption = Annotated[bool, Parameter(help="Use only what `cuwheels fetch` has stored.")]
RunnerOption = Annotated[
    RunnerName, Parameter(help="auto takes the first that starts.", env_var="CUWHEELS_RUNNER")
]
JobsOption = Annotated[
    int | None, Parameter(help="Compilers to run at once. By default, one per usable core.")
]
MemoryOption = Annotated[
    str | None,
    Parameter(help="Memory for the compilers, such as 16G. By default, most of what is free."),
]
EnvOption = Annotated[
    str | None, Parameter(help="The environment's Python. By default, the active one.")
]
GpuOption = Annotated[str | None, Parameter(help="Another machine's GPUs, such as 12.0.")]
DriverOption = Annotated[str | None, Parameter(help="Its driver, such as 580.95.05.")]
JsonOption = Annotated[bool, Parameter(help="Print only JSON on standard output.")]

# The rest is for cuwheels, the build system and the page cache.
SHARE_OF_FREE_MEMORY = 0.9


def make_limits(jobs: int | None = None, memory: str | None = None) -> Limits:
    if jobs is not None and jobs < 1:
        raise BadInput(f"--jobs {jobs} would run nothing.", "Give 1 or more.")
    free = int(machine.usable_memory() * SHARE_OF_FREE_MEMORY)
    allowed = min(free, parse_size(memory, "--memory")) if memory else free
    return Limits(jobs or machine.usable_cores(), allowed)


def parse_size(text: str, option: str, least: int = 1) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    size = int(float(match[1]) * 1024 ** ("KMGT".index(match[2] or "G") + 1)) if match else -1
    if size < least:
        raise BadInput(f"{option} {text} is not a size.", "Write it like 16G or 512M.")
    return size
