"""What packages are judged against: an environment, its torch, and a machine's GPUs and driver."""

import shlex
from dataclasses import dataclass

from cuwheels.doctor.running import Torch
from cuwheels.inputs.environment import Environment
from cuwheels.spec.archs import Arch
from cuwheels.spec.catalog import recipe_names


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[Arch, ...]
    driver: str | None
    branch: int | None
    """The driver's; or a newer one's, where NVIDIA's compatibility package stands in for it."""
    is_described: bool = False
    """By the user, so the GPUs may not be this machine's."""


@dataclass(frozen=True)
class Setting:
    environment: Environment
    torch: Torch | None
    hardware: Hardware
    lacks_dependencies: bool = False
    """A wheel's dependencies may bring libraries that are not here yet."""

    def build_command(self, package: str) -> str:
        recipe = max(
            (n for n in recipe_names() if f"{package}-".startswith(f"{n}-")), key=len, default=None
        )
        words = ["cuwheels", "build", recipe or package, "--env", str(self.environment.executable)]
        gpus = self.hardware.gpus if self.hardware.is_described else ()
        words += ["--archs", " ".join(map(str, gpus))] if gpus else []
        first = "" if recipe else f"cuwheels new {shlex.quote(package)} && "
        return first + shlex.join([*words, "--install"])
