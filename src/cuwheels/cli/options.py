"""The options that several commands share."""

from typing import Annotated

from cyclopts import Parameter, validators

from cuwheels.envs.runners.runner import RunnerName
from cuwheels.model.platforms import PLATFORMS

StackOption = Annotated[
    str,
    Parameter(
        help="A stack's name, or the path of its file.", env_var="CUWHEELS_STACK", show_default=True
    ),
]
WheelsStackOption = Annotated[
    str | None, Parameter(help="A stack's name or file. By default, the wheel's own.")
]
PythonOption = Annotated[
    str | None, Parameter(help="The Python version, such as 3.13. By default, the wheel's own.")
]
ArchsOption = Annotated[
    str | None,
    Parameter(
        help="GPUs to serve, such as '8.6 9.0a', H100 or native. Wins over "
        "TORCH_CUDA_ARCH_LIST, which wins over the stack."
    ),
]
PlatformsOption = Annotated[
    tuple[str, ...],
    Parameter(
        help=f"The wheels' platform: {' or '.join(PLATFORMS)}; repeat for both. "
        "By default, this machine's."
    ),
]
AllOption = Annotated[bool, Parameter(name="--all", help="Every recipe that suits the stack.")]
RecipesOption = Annotated[
    tuple[str, ...],
    Parameter(
        help="The file of a recipe that is not found by name, or the requirement that was built."
    ),
]
RefOption = Annotated[
    str | None,
    Parameter(help="Another version, tag, branch, commit, or ref such as pull/1262/head."),
]
OfflineOption = Annotated[bool, Parameter(help="Use only what `cuwheels fetch` has stored.")]
RunnerOption = Annotated[
    RunnerName,
    Parameter(
        help="What isolates the build. auto takes the first that starts.",
        env_var="CUWHEELS_RUNNER",
        show_default=True,
    ),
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
DriverOption = Annotated[
    str | None, Parameter(help="Its driver, such as 580.95.05, or its CUDA, such as 12.8.")
]
ShardHoursOption = Annotated[
    float,
    Parameter(
        help="For CI jobs: split a build that would take longer here.",
        validator=validators.Number(gt=0),
        show_default=True,
    ),
]
JsonOption = Annotated[bool, Parameter(help="Print only JSON on standard output.")]
VerboseOption = Annotated[
    bool, Parameter(name=["--verbose", "-v"], help="Also show the build's log, as it is written.")
]
QuietOption = Annotated[
    bool, Parameter(name=["--quiet", "-q"], help="Show only warnings, errors and the result.")
]
RecipesArgument = Annotated[
    str,
    Parameter(help="NAME, NAME==VERSION, git+URL, an sdist, a directory, or a recipe's file."),
]
