"""Say whether an environment's CUDA packages, or the given wheels, will load and run.

Example: `cuwheels doctor --env .venv/bin/python --gpu 12.0 --driver 580.95.05`
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli import options
from cuwheels.cli.output import show, show_json, show_report, show_table
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import read_user_env, usual_python
from cuwheels.machine import read_hardware
from cuwheels.model.findings import errors_in
from cuwheels.user.doctor import diagnose


def doctor(
    *wheels: Annotated[Path, Parameter(help="Wheels to check in place of what is installed.")],
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> int:
    hardware = read_hardware(gpu, driver)
    user = read_user_env(env or usual_python())
    found = diagnose(user, wheels, hardware, Context())
    errors = errors_in(found.findings)
    if json:
        show_json({"ok": not errors, **asdict(found)})
        return 1 if errors else 0
    show_table([(name, text or "none") for name, text in found.environment.items()], indent="")
    show()
    if found.packages:
        rows = [(p.name, p.version, p.loads, p.runs) for p in found.packages]
        show_table([("Package", "Version", "Loads", "Runs on the GPUs"), *rows], indent="")
        show()
    show_report(found.findings)
    return 1 if errors else 0
