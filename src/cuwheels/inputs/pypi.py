"""Resolving and installing PyPI wheels through uv."""

import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import uv
from packaging.requirements import Requirement

from cuwheels.cache import Cache
from cuwheels.errors import FetchFailed, Unresolvable
from cuwheels.files import file_digest
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.network import package_index, without_logins
from cuwheels.spec.catalog import TorchSource
from cuwheels.spec.lock import OLDEST_GLIBC, PypiPackage

FROM_PYPI = TorchSource()


def resolve(
    requirements: Iterable[str],
    python: str,
    cache: Cache,
    keep: Iterable[PypiPackage] = (),
    torch: TorchSource = FROM_PYPI,
    glibc: str = OLDEST_GLIBC,
) -> tuple[PypiPackage, ...]:
    """Resolve `requirements`, holding the packages in `keep` at their versions."""
    pins = [f"{package.name}=={package.version}\n" for package in keep]
    lines = [_located(text, Requirement(text).name, torch) for text in requirements]
    with tempfile.TemporaryDirectory(dir=cache.folder("tmp")) as scratch:
        command = ["compile", "-", "--format", "pylock.toml"]
        excluded = ["torch"] if torch.is_built else []
        for option, entries in {"constraint": pins, "excludes": excluded}.items():
            Path(scratch, f"{option}.txt").write_text("".join(entries))
            command += [f"--{option}", f"{scratch}/{option}.txt"] if entries else []
        command += ["--python", sys.executable, "--python-version", python, *_platform(glibc)]
        pylock = _uv([*command, *_indexes(torch, pinned=bool(pins))], cache, "\n".join(lines))
    return tuple(
        PypiPackage(
            name=package["name"],
            version=package["version"],
            sha256=tuple(sorted(set(map(_hash, package.get("wheels") or [package["archive"]])))),
        )
        for package in tomllib.loads(pylock).get("packages", [])
    )


def install(
    packages: Iterable[PypiPackage],
    python: Path,
    cache: Cache,
    target: Path | None = None,
    torch: TorchSource = FROM_PYPI,
    glibc: str = OLDEST_GLIBC,
) -> None:
    """Install exactly `packages` into the environment of `python`, or else into `target`."""
    lines = [
        _located(f"{package.name}=={package.version}", package.name, torch)
        + "".join(f" --hash=sha256:{digest}" for digest in package.sha256)
        for package in packages
    ]
    command = ["install", "--requirement", "-", "--require-hashes", "--no-deps", *_platform(glibc)]
    command += ["--python", str(python), *(["--target", str(target)] if target else [])]
    _uv([*command, *_indexes(torch, pinned=True)], cache, "\n".join(lines))


def install_files(wheels: Iterable[Path], python: Path, target: Path, cache: Cache) -> None:
    """Install wheel files, without their dependencies and without keeping a copy."""
    command = ["install", "--no-deps", "--no-cache", *map(str, wheels)]
    _uv([*command, "--python", str(python), "--target", str(target)], cache)


def install_for_user(
    wheels: Iterable[Path],
    names: Iterable[str],
    environment: Environment,
    keep: list[str],
    cache: Cache,
) -> None:
    """Install wheels and what they lack into a user's environment, holding the pins in `keep`."""
    # uv does not see a torch that the environment inherits, and would install a second one.
    hold = "--excludes" if environment.inherits_torch else "--constraint"
    python = environment.executable
    command = ["install", *map(str, wheels), hold, "-", "--only-binary=:all:"]
    command += [f"--reinstall-package={name}" for name in names]
    # Copies, so that the environment does not depend on our cache.
    _uv([*command, "--python", str(python), "--link-mode", "copy"], cache, "\n".join(keep))


def install_with_pip(wheels: Iterable[Path], python: Path, keep: list[str]) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*keep, sep="\n", file=pins, flush=True)
        pip = [str(python), "-m", "pip", "install", "--only-binary=:all:", *map(str, wheels)]
        # The first would keep another build of the same version.
        for options in (["--constraint", pins.name], ["--no-deps", "--force-reinstall"]):
            result = subprocess.run([*pip, *options], capture_output=True, text=True, cwd="/")
            if result.returncode:
                raise FetchFailed(
                    f"`pip install` failed:\n{without_logins(result.stderr.strip())}",
                    "torch was held as it is. Check the dependencies above, and pip's settings.",
                )


def _platform(glibc: str) -> list[str]:
    """Wheels are chosen for this, not for the machine, so every machine gets the same."""
    return [f"--python-platform=x86_64-manylinux_{glibc.replace('.', '_')}", "--only-binary=:all:"]


def _located(requirement: str, name: str, torch: TorchSource) -> str:
    return f"torch @ {torch.wheel}" if name == "torch" and torch.wheel else requirement


def _indexes(torch: TorchSource, pinned: bool) -> list[str]:
    """torch and its dependencies come from torch's index alone where it has them.

    Once they are pinned, other packages must be free to come from PyPI: that index also holds a
    few stale versions of common ones.
    """
    strategy = "unsafe-best-match" if pinned else "first-index"
    return ["--index", torch.index, "--index-strategy", strategy] if torch.index else []


def _hash(file: dict[str, Any]) -> str:
    """Not every index lists hashes."""
    if listed := file.get("hashes", {}).get("sha256"):
        return str(listed)
    url = urlsplit(file.get("url", ""))
    if url.scheme not in ("http", "https"):
        return file_digest(Path(file.get("path") or unquote(url.path)))
    digest = hashlib.sha256()
    try:
        with requests.get(file["url"], stream=True, timeout=60) as response:
            response.raise_for_status()
            for block in response.iter_content(2**20):
                digest.update(block)
    except requests.RequestException as error:
        message = f"Could not download {Path(url.path).name} to hash it: {type(error).__name__}."
        raise FetchFailed(message, "Check the network, and run again.") from None
    return digest.hexdigest()


def _uv(command: list[str], cache: Cache, requirements: str = "") -> str:
    env = dict(os.environ, UV_CACHE_DIR=str(cache.folder("uv")), UV_LINK_MODE="hardlink")
    if index := package_index():
        env["UV_DEFAULT_INDEX"] = index
    result = subprocess.run(
        [uv.find_uv_bin(), "pip", *command, "--color", "never", *["--offline"] * cache.offline],
        input=requirements,
        env=env,
        cwd=cache.folder("tmp"),  # away from whatever project the user stands in
        capture_output=True,
        text=True,
    )
    if result.returncode == 0:
        return result.stdout
    if "network was disabled" in result.stderr or "connectivity is disabled" in result.stderr:
        cache.require_network("A Python package")
    failure = Unresolvable if "No solution found" in result.stderr else FetchFailed
    raise failure(
        f"`uv pip {command[0]}` failed:\n{result.stderr.strip()}",
        "Check the versions in the stack and recipe, and your index, proxy and CA settings.",
    )
