"""Running a command that has to succeed."""

from collections.abc import Callable
from pathlib import Path

from cuwheels.diagnose.log import first_error
from cuwheels.errors import BuildFailed, CuwheelsError
from cuwheels.run.site import Site


def run_checked(
    site: Site,
    what: str,
    *argv: str | Path,
    cwd: str = ".",
    tick: Callable[[], None] = lambda: None,
    failure: type[CuwheelsError] = BuildFailed,
) -> None:
    """Raise `failure` with the command's first real error; `what` names the command."""
    start = site.log.stat().st_size if site.log.exists() else 0
    if code := site.run(*argv, cwd=cwd, tick=tick):
        error = first_error(site.log, start) or f"exit code {code}"
        raise failure(f"{what} failed: {error}", f"The full log is {site.log}")
