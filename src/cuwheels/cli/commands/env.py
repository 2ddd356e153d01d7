"""Print the exports that put a stack's nvcc and gcc in your own shell.

Example: `eval "$(cuwheels env --archs 8.6)"`
"""

import shlex

from cuwheels import machine
from cuwheels.build.prepare import shell_toolchain
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.context import Context
from cuwheels.model.arch import dialects, parse_archs
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack


def env(
    *,
    stack: options.StackOption = DEFAULT_STACK,
    archs: options.ArchsOption = None,
    offline: options.OfflineOption = False,
) -> None:
    stack_file = load_stack(stack)
    gpus = stack_file.stack.on(HOST_PLATFORM).gpus
    if archs:
        gpus = parse_archs(archs, machine.gpu_capabilities)
    with Display() as display:
        cuda, compilers = shell_toolchain(stack_file, Context(events=display, offline=offline))
    values = {
        "CUDA_HOME": str(cuda),
        "CC": str(compilers / "gcc"),
        "CXX": str(compilers / "g++"),
        "TORCH_CUDA_ARCH_LIST": dialects(gpus)["archs_torch"],
    }
    for name, value in values.items():
        show(f"export {name}={shlex.quote(value)}")
    in_front = {"PATH": f"{cuda / 'bin'}:{compilers}", "LD_LIBRARY_PATH": str(cuda / "lib64")}
    for name, directories in in_front.items():
        show(f'export {name}={shlex.quote(directories)}"${{{name}:+:${name}}}"')
