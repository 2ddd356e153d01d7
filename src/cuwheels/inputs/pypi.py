"""Resolving and installing PyPI wheels through uv."""

import csv
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import uv
from packaging.requirements import Requirement

from cuwheels.cache import Cache
from cuwheels.errors import CuwheelsError, DiskFull, FetchFailed, Unresolvable
from cuwheels.files import file_digest
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.network import package_index, without_logins
from cuwheels.inputs.uv_settings import network_settings_only
from cuwheels.spec.catalog import TorchSource
from cuwheels.spec.lock import OLDEST_GLIBC, PypiPackage

FROM_PYPI = TorchSource()
# By what uv prints. The first that matches counts.
_FIXES = {
    "Hash mismatch": "The index gave another file than the lock names: do not build from it.",
    r"40[13] (Unauthorized|Forbidden)": "The index refused the request. Check its login.",
    "(?i)certificate": "Set SSL_CERT_FILE to the CA bundle that your network needs.",
    "(?i)dns error|error sending request|timed out|Failed to fetch|tunnel error": (
        "Check the network, and your index and proxy settings."
    ),
    "No solution found": "Check the versions in the stack and recipe, and that the index has them.",
    r"Failed to parse.*\.toml|environment variable": "Correct that setting of uv.",
    "Permission denied|Read-only file system": "Check that path's permissions.",
}
_OTHER_FIX = "uv's message above names the cause."


class DamagedDownload(FetchFailed):
    """uv's own cache has lost a file."""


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
    packages = list(packages)
    lines = [
        _located(f"{package.name}=={package.version}", package.name, torch)
        + "".join(f" --hash=sha256:{digest}" for digest in package.sha256)
        for package in packages
    ]
    command = ["install", "--requirement", "-", "--require-hashes", "--no-deps", *_platform(glibc)]
    command += ["--python", str(python), *(["--target", str(target)] if target else [])]
    command += _indexes(torch, pinned=True)
    # uv links a download's files as they are, even if a purge has taken some.
    try:
        _uv(command, cache, "\n".join(lines))
        damaged = _damaged([target] if target else python.parents[1].glob("lib/*/site-packages"))
    except DamagedDownload:
        damaged = [package.name for package in packages]
    if damaged:
        cache.require_network(f"An undamaged copy of {damaged[0]}")
        _uv(["clean", *damaged], cache, group="cache")
        _uv([*command, "--reinstall"], cache, "\n".join(lines))


def _damaged(folders: Iterable[Path]) -> list[str]:
    """The packages that uv installed there, and that lack a file of their RECORD."""
    names = set()
    for folder in folders:
        for package in distributions(path=[str(folder)]):
            rows = csv.reader((package.read_text("RECORD") or "").splitlines())
            # Two packages may share a file, so its size proves nothing.
            files = (row[0] for row in rows if row and not row[0].endswith((".pyc", "/")))
            is_uvs = (package.read_text("INSTALLER") or "").strip() == "uv"
            if is_uvs and not all(os.path.lexists(folder / file) for file in files):
                names.add(package.name)
    return sorted(names)


def install_files(wheels: Iterable[Path], python: Path, target: Path, cache: Cache) -> None:
    """Install wheel files, without their dependencies and without keeping a copy."""
    with _plain_paths(wheels) as paths:
        command = ["install", "--no-deps", "--no-cache", *paths]
        _uv([*command, "--python", str(python), "--target", str(target)], cache)


@contextmanager
def _plain_paths(wheels: Iterable[Path]) -> Iterator[list[str]]:
    """uv reads a path as a requirement, in which signs such as # ; [ and ${ mean something."""
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for wheel in wheels:
            if not re.fullmatch(r"[\w/.+-]+", str(wheel)):
                wheel = Path(shutil.copy(wheel, folder))
            paths.append(str(wheel))
        yield paths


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
    options = [hold, "-", "--only-binary=:all:", "--python", str(python)]
    options += [f"--reinstall-package={name}" for name in names]
    options += ["--link-mode", "copy"]  # so that the environment does not depend on our cache
    with _plain_paths(wheels) as paths:
        _uv(["install", *paths, *options], cache, "\n".join(keep), is_locked=False)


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


def _uv(
    command: list[str],
    cache: Cache,
    requirements: str = "",
    group: str = "pip",
    is_locked: bool = True,
) -> str:
    own = {"UV_CACHE_DIR": str(cache.folder("uv")), "UV_LINK_MODE": "hardlink"}
    if index := package_index():
        own["UV_DEFAULT_INDEX"] = index
    with network_settings_only() if is_locked else nullcontext(dict(os.environ)) as env:
        result = subprocess.run(
            [uv.find_uv_bin(), group, *command, "--color", "never", *["--offline"] * cache.offline],
            input=requirements,
            env=env | own,
            cwd=cache.folder("tmp"),  # away from whatever project the user stands in
            capture_output=True,
            text=True,
        )
    if result.returncode == 0:
        return result.stdout
    if "network was disabled" in result.stderr or "connectivity is disabled" in result.stderr:
        cache.require_network("A Python package")
    raise _failure(f"`uv {group} {command[0]}` failed:\n{without_logins(result.stderr.strip())}")


def _failure(message: str) -> CuwheelsError:
    text = " ".join(message.split())  # uv wraps its lines
    if re.search("No space left|quota exceeded", text):
        return DiskFull(message)
    fix = next((fix for sign, fix in _FIXES.items() if re.search(sign, text)), _OTHER_FIX)
    if "No solution found" in text:
        return Unresolvable(message, fix)
    is_damaged = re.search(r"archive-v\d.*No such file|\.dist-info directory", text)
    return (DamagedDownload if is_damaged else FetchFailed)(message, fix)
