"""Asking an installed CUDA toolkit what it supports."""

import re
import subprocess

from cuwheels.context import Context
from cuwheels.model.arch import parse_archs
from cuwheels.model.facts import Toolkit
from cuwheels.model.lock import Lock, LockedToolkit


def has_toolkit(lock: Lock, ctx: Context) -> bool:
    return ctx.cache.if_installed("cuda", toolkit_contents(LockedToolkit.of(lock))) is not None


def ask_toolkit(lock: Lock, ctx: Context) -> Toolkit | None:
    """Ask the real toolkit which GPUs and gcc it supports, if it is installed already."""
    home = ctx.cache.if_installed("cuda", toolkit_contents(LockedToolkit.of(lock)))
    if home is None:
        return None
    try:
        listed = subprocess.run([home / "bin/nvcc.real", "--list-gpu-code"], capture_output=True)
        gcc = re.search(r"__GNUC__ > (\d+)", (home / "include/crt/host_config.h").read_text())
    except OSError:
        return None  # it is damaged, and the build will install it again
    if listed.returncode or not gcc:
        return None
    return Toolkit(parse_archs(listed.stdout.decode()), int(gcc[1]))


def toolkit_contents(toolkit: LockedToolkit) -> object:
    """What names a toolkit's directory in the cache."""
    wheels = *toolkit.pypi, *toolkit.native_programs
    return [p.sha256 for p in wheels] + [p.sha256 for p in toolkit.conda]
