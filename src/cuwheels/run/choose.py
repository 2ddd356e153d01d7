"""Picking the first runner that really starts."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from cuwheels.errors import BuildFailed
from cuwheels.events import Events
from cuwheels.run.host import HostRunner
from cuwheels.run.runner import Runner
from cuwheels.run.sandbox import SandboxRunner

RunnerName = Literal["auto", "sandbox", "host"]


def choose_runner(name: RunnerName, locked_bwrap: Callable[[], Path], events: Events) -> Runner:
    if name == "host":
        return HostRunner()
    problem = None
    # AppArmor may let only the distribution's own bwrap create namespaces.
    for bwrap in filter(None, (str(locked_bwrap()), shutil.which("bwrap"))):
        sandbox = SandboxRunner(Path(bwrap))
        if not (problem := sandbox.why_unusable()):
            if name == "auto":
                events.note("Runner: sandbox, since bubblewrap starts here.")
            return sandbox
    if name == "sandbox":
        raise BuildFailed(
            f"The sandbox does not start here: {problem}",
            "Allow unprivileged user namespaces, or use --runner host.",
        )
    events.note(
        f"Runner: host, since the sandbox does not start here ({problem}). "
        "The build is not isolated, and the wheel is not promised to be reproducible."
    )
    return HostRunner()
