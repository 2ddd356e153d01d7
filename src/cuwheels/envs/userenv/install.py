"""Installing wheels into a user's environment, with its torch left as it is."""

import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheels.context import Context
from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.errors import FetchFailed
from cuwheels.fetch.pypi import plain_paths, run_uv
from cuwheels.model.facts import comes_with_torch
from cuwheels.util import without_logins


def install_in(user: UserEnv, wheels: list[Path], ctx: Context) -> None:
    """Install with the environment's own installer, pip or uv."""
    if user.uses_pip:
        _with_pip(
            [wheel.absolute() for wheel in wheels], user.executable, _torch_pins(user, wheels)
        )
    else:
        install_with_uv(user, wheels, ctx)


def install_with_uv(user: UserEnv, wheels: list[Path], ctx: Context) -> None:
    # uv does not see a torch that the environment inherits, and would install a second one.
    hold = "--excludes" if user.inherits_torch else "--constraint"
    options = [hold, "-", "--only-binary=:all:", "--python", str(user.executable)]
    options += [f"--reinstall-package={name}" for name in _names(wheels)]
    options += ["--link-mode", "copy"]  # so that the environment does not depend on our cache
    with plain_paths(wheel.absolute() for wheel in wheels) as plain:
        run_uv(
            ["install", *plain, *options],
            ctx,
            "\n".join(_torch_pins(user, wheels)),
            is_locked=False,
        )


def _names(wheels: list[Path]) -> list[str]:
    return [str(parse_wheel_filename(wheel.name)[0]) for wheel in wheels]


def _torch_pins(user: UserEnv, wheels: list[Path]) -> list[str]:
    """Pin torch and the packages that it pins, unless one of the wheels replaces them."""
    replaced = _names(wheels)
    return [
        f"{name}=={version}"
        for name, version in user.packages.items()
        if comes_with_torch(name) and name not in replaced
    ]


def _with_pip(wheels: Iterable[Path], python: Path, keep: list[str]) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*keep, sep="\n", file=pins, flush=True)
        pip = [str(python), "-m", "pip", "install", "--only-binary=:all:", *map(str, wheels)]
        # The first run alone would keep an installed build of the same version.
        for options in (["--constraint", pins.name], ["--no-deps", "--force-reinstall"]):
            result = subprocess.run([*pip, *options], capture_output=True, text=True, cwd="/")
            if result.returncode:
                raise FetchFailed(
                    f"`pip install` failed:\n{without_logins(result.stderr.strip())}",
                    "torch was held as it is. Check the dependencies above, and pip's settings.",
                )
