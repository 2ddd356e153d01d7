"""Install the wheels that fit your torch, Python and GPU. Nothing is compiled.

Example: `cuwheels install flash-attn --index https://example.org/wheels`
"""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_findings, show_json
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import read_user_env, usual_python
from cuwheels.errors import BadInput
from cuwheels.machine import read_hardware
from cuwheels.user.install import install_packages


def install(
    *names: Annotated[str, Parameter(help="Packages, such as flash-attn==2.8.3.")],
    index: Annotated[
        str, Parameter(help="A published site, a package index, or a directory such as dist.")
    ],
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> None:
    if not names:
        raise BadInput("No package was named.", "Name one, as in `cuwheels install flash-attn`.")
    hardware = read_hardware(gpu, driver)
    user = read_user_env(env or usual_python())
    with Display() as display:
        files, findings = install_packages(names, index, user, hardware, Context(events=display))
    if json:
        show_json({"ok": True, "installed": files, "findings": list(map(asdict, findings))})
        return
    show_findings(findings)
    show("\n".join(f"Installed {file}" for file in files))
