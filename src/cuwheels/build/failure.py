"""Why a command of a build failed, and what to do about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cuwheels.check.logs.explain import first_error
from cuwheels.envs.runners.workspace import CommandFailed
from cuwheels.errors import BuildFailed, DiskFull
from cuwheels.model.components import COMPONENT_HEADERS, TORCHS_HEADERS
from cuwheels.model.findings import Code, Finding
from cuwheels.util import MIB

NEARLY_FULL = 128 * MIB


@contextmanager
def diagnosing() -> Iterator[None]:
    """Give a command that fails inside the block the cause that its log shows."""
    try:
        yield
    except CommandFailed as failure:
        status = failure.status
        error = first_error(status.log, status.offset, status.code)
        message = f"{failure.description} failed: {error.text}"
        cause = _header_for_the_recipe(error.text) or error.finding
        # On a full disk the log may end before the reason, and cicc blames the memory.
        if failure.free_disk < NEARLY_FULL or cause.code == Code.DISK_FULL:
            raise DiskFull(message) from None
        fix = failure.fix
        if cause.code != Code.UNKNOWN_ERROR:
            fix = f"[{cause.code}] {cause.message} {cause.fix}\n{fix}"
        raise BuildFailed(message, fix) from None


def _header_for_the_recipe(error: str) -> Finding | None:
    """`explain` would advise installing a toolkit, which a build of ours does not see."""
    missing = re.search(r"([\w/.]+): No such file", error)
    header = missing[1] if missing else ""
    if header in COMPONENT_HEADERS:
        fix = f'Add "{COMPONENT_HEADERS[header]}" to cuda.components in the recipe.'
    elif header in TORCHS_HEADERS:
        fix = f'Add "{TORCHS_HEADERS[header]}" to build.env.CPATH in the recipe.'
    else:
        return None
    return Finding(Code.TOOLKIT_LAYOUT, f"A build gets {header} only if its recipe asks.", fix)
