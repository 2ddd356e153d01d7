"""The script that stands where a compiler stood."""

import shlex
from pathlib import Path

from cuwheels.files import write_script


def write_stand_in(path: Path, relative_tool: str) -> None:
    """Outside a cuwheels build there is no front, and the script just runs the tool."""
    front = '${CUWHEELS_FRONT:+"$CUWHEELS_FRONT"}'
    write_script(path, f'exec {front} "${{0%/*}}"/{shlex.quote(relative_tool)} "$@"')
