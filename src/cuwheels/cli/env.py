import shlex

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.inputs.cuda_home import install_cuda
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.toolchain import Installer
from cuwheels.machine import gpu_capabilities
from cuwheels.run.host import HostRunner
from cuwheels.spec.archs import dialects, parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_stack
from cuwheels.spec.lock import LockedToolkit


def env(
    *,
    stack: options.StackOption = DEFAULT_STACK,
    archs: options.ArchsOption = None,
    offline: options.OfflineOption = False,
) -> None:
    """Print the exports that put a stack's nvcc and gcc in your own shell.

    Example: `eval "$(cuwheels env --archs 8.6)"`
    """
    stack_file, cache = load_stack(stack), Cache.default(offline)
    gpus = parse_archs(archs, gpu_capabilities) if archs else stack_file.stack.gpus
    with Display() as display:
        toolchain = Locker(stack_file, cache, display).toolchain()
        display.stage("install toolchain")
        cuda = install_cuda(LockedToolkit.of(toolchain), cache)
        compilers = Installer(cache, HostRunner().seen_at).compilers(toolchain)
    values = {
        "CUDA_HOME": str(cuda),
        "CC": str(compilers / "gcc"),
        "CXX": str(compilers / "g++"),
        "TORCH_CUDA_ARCH_LIST": dialects(gpus)["archs_torch"],
    }
    for name, value in values.items():
        show(f"export {name}={shlex.quote(value)}")
    in_front = {"PATH": f"{cuda / 'bin'}:{compilers}", "LD_LIBRARY_PATH": str(cuda / "lib64")}
    for name, folders in in_front.items():
        show(f'export {name}={shlex.quote(folders)}"${{{name}:+:${name}}}"')
