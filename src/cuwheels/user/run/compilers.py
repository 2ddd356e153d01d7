"""Choosing between the user's own compilers and a stack's."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from cuwheels.compiler.tool_identity import nvcc_release
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import read_user_env, usual_python
from cuwheels.errors import BadInput
from cuwheels.model.record import TorchBuild


def with_compilers(env: dict[str, str], stack: str | None, ctx: Context) -> dict[str, str]:
    """Add a stack's nvcc and gcc if one is named, or if no nvcc suits the active torch."""
    unserved = None if stack else _torch_without_nvcc(env)
    if not (stack or unserved):
        return env
    # Only now, since most runs need none of it and it is slow to import.
    from cuwheels.build.prepare import shell_toolchain
    from cuwheels.fetch.settings import share_settings
    from cuwheels.plan.catalog import load_stack
    from cuwheels.plan.stacks import stack_for_toolkit

    share_settings()
    if unserved:
        stack_file = stack_for_toolkit(unserved.cuda or "")
        ctx.events.note(
            f"torch {unserved.version} needs nvcc {_major(unserved.cuda)}, and none was found. "
            f"Using nvcc {stack_file.stack.cuda} and gcc {stack_file.stack.gcc} in place of yours."
        )
    else:
        stack_file = load_stack(stack or "")
    cuda, compilers = shell_toolchain(stack_file, ctx)
    return env | {
        "CUDA_HOME": str(cuda),
        "CUDACXX": str(cuda / "bin/nvcc"),
        "CC": str(compilers / "gcc"),
        "CXX": str(compilers / "g++"),
        "PATH": os.pathsep.join([str(cuda / "bin"), str(compilers), *os.get_exec_path(env)]),
    }


def _torch_without_nvcc(env: dict[str, str]) -> TorchBuild | None:
    """The active torch, if it is for another major version of CUDA than the user's nvcc."""
    with suppress(BadInput):  # there is no Python, or it has no CUDA torch
        torch = read_user_env(usual_python()).cuda_torch()
        if _major(torch.cuda) != _major(nvcc_release(_nvcc_of_torch(env))):
            return torch
    return None


def _nvcc_of_torch(env: dict[str, str]) -> str:
    """Look where torch's extension builder does, without the seconds that importing it takes."""
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    if home:
        return str(Path(home, "bin/nvcc"))
    return shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"


def _major(cuda: str | None) -> int:
    return Version(cuda or "0").major
