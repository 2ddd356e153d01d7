"""Resolving and installing PyPI wheels through uv."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

import uv

from cuwheels.cache import Cache
from cuwheels.errors import FetchFailed, Unresolvable
from cuwheels.inputs.network import package_index
from cuwheels.spec.lock import PypiPackage

# Wheels are chosen for this platform, not for the machine's, so every machine gets the same.
PLATFORM = ("--python-platform", "x86_64-manylinux_2_28", "--only-binary", ":all:")


def resolve(
    requirements: Iterable[str], python: str, cache: Cache, keep: Iterable[PypiPackage] = ()
) -> tuple[PypiPackage, ...]:
    """Resolve `requirements`, holding the packages in `keep` at their versions."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt", dir=cache.folder("tmp")) as constraints:
        constraints.write("".join(f"{package.name}=={package.version}\n" for package in keep))
        constraints.flush()
        pylock = _uv(
            ["compile", "-", "--format", "pylock.toml", "--constraint", constraints.name],
            ["--python", sys.executable, "--python-version", python],
            "\n".join(requirements),
            cache,
        )
    return tuple(
        PypiPackage(
            name=package["name"],
            version=package["version"],
            sha256=tuple(sorted({wheel["hashes"]["sha256"] for wheel in package["wheels"]})),
        )
        for package in tomllib.loads(pylock).get("packages", [])
    )


def install(
    packages: Iterable[PypiPackage], python: Path, cache: Cache, target: Path | None = None
) -> None:
    """Install exactly `packages` into the environment of `python`, or else into `target`."""
    lines = [
        f"{package.name}=={package.version} "
        + " ".join(f"--hash=sha256:{digest}" for digest in package.sha256)
        for package in packages
    ]
    _uv(
        ["install", "--requirement", "-", "--require-hashes", "--no-deps"],
        ["--python", str(python), *(["--target", str(target)] if target else [])],
        "\n".join(lines),
        cache,
    )


def install_files(wheels: Iterable[Path], python: Path, target: Path, cache: Cache) -> None:
    """Install wheel files, without their dependencies and without keeping a copy."""
    command = ["install", "--no-deps", "--no-cache", "--offline", *map(str, wheels)]
    _uv(command, ["--python", str(python), "--target", str(target)], "", cache, platform=())


def _uv(
    command: list[str],
    interpreter: list[str],
    requirements: str,
    cache: Cache,
    platform: tuple[str, ...] = PLATFORM,
) -> str:
    env = dict(os.environ, UV_CACHE_DIR=str(cache.folder("uv")), UV_LINK_MODE="hardlink")
    if index := package_index():
        env["UV_DEFAULT_INDEX"] = index
    result = subprocess.run(
        [uv.find_uv_bin(), "pip", *command, *interpreter, *platform, "--color", "never"],
        input=requirements,
        env=env,
        cwd=cache.folder("tmp"),  # away from whatever project the user stands in
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        failure = Unresolvable if "No solution found" in result.stderr else FetchFailed
        raise failure(
            f"`uv pip {command[0]}` failed:\n{result.stderr.strip()}",
            "Check the versions in the stack and recipe, and your index, proxy and CA settings.",
        )
    return result.stdout
