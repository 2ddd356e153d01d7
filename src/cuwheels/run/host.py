"""The runner for machines that allow no isolation. It only clears the environment."""

from dataclasses import dataclass
from pathlib import Path

from cuwheels.run.runner import Job


@dataclass
class HostRunner:
    name: str = "host"
    isolated: bool = False

    def seen_at(self, role: str, host: Path) -> Path:
        return host

    def command(self, job: Job) -> list[str]:
        variables = [f"{name}={value}" for name, value in job.env.items()]
        return ["/usr/bin/env", "-i", f"--chdir={job.cwd}", *variables, *map(str, job.argv)]
