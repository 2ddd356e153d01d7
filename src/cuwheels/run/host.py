"""The runner for machines that allow no isolation. It only clears the environment."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from cuwheels.run.guard import guarded
from cuwheels.run.runner import Job


@dataclass
class HostRunner:
    name: str = "host"
    isolated: bool = False

    def seen_at(self, role: str, host: Path) -> Path:
        return host

    def command(self, job: Job) -> AbstractContextManager[list[str]]:
        variables = [f"{name}={value}" for name, value in job.env.items()]
        clean = ["/usr/bin/env", "-i", f"--chdir={job.cwd}", *variables]
        return nullcontext(guarded([*clean, *map(str, job.argv)]))
