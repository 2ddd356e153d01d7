"""Telling a build script that runs on this machine to build for another platform.

The compilers' wrappers do the rest: they give each call the target's headers and libraries.
"""

import shutil
from pathlib import Path

from cuwheels.envs.runners.user_site import user_site
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.model.platforms import HOST_PLATFORM, Platform

CONFIG_MODULE = "_sysconfigdata_cross"
# `platform.machine()` reads this. A .pth file runs it in every Python of the build.
UNAME = """\
import os
_own = os.uname()
os.uname = lambda: os.uname_result((*_own[:4], {machine!r}))
"""
CMAKE_TOOLCHAIN = "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR {machine})\n"


def for_cross_build(
    workspace: Workspace, target: Path, platform: Platform, python: str
) -> Workspace:
    """`target` is the platform's own Python environment. Nothing in it is run."""
    site = user_site(workspace, python)
    (config,) = target.glob(f"lib/python{python}/_sysconfigdata__linux_*.py")
    shutil.copy(config, site / f"{CONFIG_MODULE}.py")
    (site / "cuwheels_uname.py").write_text(UNAME.format(machine=platform.machine))
    (site / "cuwheels_uname.pth").write_text("import cuwheels_uname\n")
    cmake = workspace.host_path("work") / "cross.cmake"
    cmake.write_text(CMAKE_TOOLCHAIN.format(machine=platform.machine))
    native_gcc = workspace.container_path("tools") / f"bin/{HOST_PLATFORM.triplet}-gcc"
    return workspace.with_dir("target", target).with_env(
        {
            "_PYTHON_SYSCONFIGDATA_NAME": CONFIG_MODULE,
            "_PYTHON_HOST_PLATFORM": platform.name,
            "CMAKE_TOOLCHAIN_FILE": str(workspace.container_path("work") / cmake.name),
            "CC_FOR_BUILD": str(native_gcc),
        }
    )
