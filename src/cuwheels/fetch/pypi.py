"""Resolving and installing PyPI wheels through uv."""

import csv
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import uv
from packaging.requirements import Requirement

from cuwheels.context import Context, Events
from cuwheels.errors import CuwheelsError, DiskFull, FetchFailed, Unresolvable
from cuwheels.fetch.http import download
from cuwheels.fetch.settings import package_index, uv_network_settings
from cuwheels.fetch.stand_in import stand_in_python
from cuwheels.model.lock import OLDEST_GLIBC, PypiPackage, TorchSource
from cuwheels.model.platforms import Platform
from cuwheels.model.tags import python_number
from cuwheels.util import parse_size, without_logins

FROM_PYPI = TorchSource()
# By what uv prints. The first that matches counts.
_FIXES = {
    "Hash mismatch": "The index gave another file than the lock names: do not build from it.",
    r"40[13] (Unauthorized|Forbidden)": "The index refused the request. Check its login.",
    "(?i)certificate": "Set SSL_CERT_FILE to the CA bundle that your network needs.",
    "(?i)dns error|error sending request|timed out|Failed to fetch|tunnel error": (
        "Check the network, and your index and proxy settings."
    ),
    "Wheels are required for": (
        "That package has only an sdist, and cuwheels installs only wheels. Make one with "
        "`pip wheel NAME` and put it on your index, or take it out of the recipe's `requires`."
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
    platform: Platform,
    ctx: Context,
    keep: Iterable[PypiPackage] = (),
    torch: TorchSource = FROM_PYPI,
    glibc: str = OLDEST_GLIBC,
    without: Iterable[str] = (),
) -> tuple[PypiPackage, ...]:
    """Resolve `requirements`, with `keep` held at its versions and no package of `without`."""
    return tuple(
        PypiPackage(
            name=package["name"],
            version=package["version"],
            sha256=tuple(sorted({file["hashes"]["sha256"] for file in _files(package)})),
        )
        for package in pylock_packages(
            requirements, python, platform, ctx, keep, torch, glibc, without
        )
    )


def lacking_wheels(error: Unresolvable) -> set[str]:
    """Name the packages that uv could not take, because they have only an sdist."""
    return set(re.findall(r"Wheels are required for `([^`]+)`", " ".join(error.message.split())))


def pylock_packages(
    requirements: Iterable[str],
    python: str,
    platform: Platform,
    ctx: Context,
    keep: Iterable[PypiPackage] = (),
    torch: TorchSource = FROM_PYPI,
    glibc: str = OLDEST_GLIBC,
    without: Iterable[str] = (),
) -> list[dict[str, Any]]:
    """Like `resolve`, but as the tables of a pylock.toml."""
    pins = [f"{package.name}=={package.version}\n" for package in keep]
    lines = [_located(text, Requirement(text).name, torch) for text in requirements]
    with (
        tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch,
        stand_in_python(python, ctx) as interpreter,
    ):
        command = ["compile", "-", "--format", "pylock.toml"]
        excluded = [f"{name}\n" for name in without]
        if torch.is_built:
            excluded.append("torch\n")
        for option, entries in {"constraint": pins, "excludes": excluded}.items():
            if entries:
                Path(scratch, f"{option}.txt").write_text("".join(entries))
                command += [f"--{option}", f"{scratch}/{option}.txt"]
        command += [
            "--python",
            str(interpreter),
            "--python-version",
            python_number(python),
            *_for_platform(platform, glibc),
        ]
        pylock = run_uv([*command, *_indexes(torch, pinned=bool(pins))], ctx, "\n".join(lines))
        # Read as plain TOML, since packaging.pylock refuses the files of an index with no hashes.
        packages: list[dict[str, Any]] = tomllib.loads(pylock).get("packages", [])
        for package in packages:
            _add_hashes(package, Path(scratch))
        return packages


def install(
    packages: Iterable[PypiPackage],
    python: Path,
    platform: Platform,
    ctx: Context,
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
    command = [
        "install",
        "--requirement",
        "-",
        "--require-hashes",
        "--no-deps",
        *_for_platform(platform, glibc),
    ]
    command += ["--python", str(python)]
    if target:
        command += ["--target", str(target)]
    command += _indexes(torch, pinned=True)
    # uv links a download's files as they are, even if a purge has taken some.
    try:
        run_uv(command, ctx, "\n".join(lines))
        directories = [target] if target else python.parents[1].glob("lib/*/site-packages")
        damaged = _damaged(directories)
    except DamagedDownload:
        damaged = [package.name for package in packages]
    if damaged:
        ctx.require_network(f"An undamaged copy of {damaged[0]}")
        run_uv(["clean", *damaged], ctx, group="cache")
        run_uv([*command, "--reinstall"], ctx, "\n".join(lines))


def _damaged(directories: Iterable[Path]) -> list[str]:
    """The packages that uv installed there, and that lack a file of their RECORD."""
    names = set()
    for directory in directories:
        for package in distributions(path=[str(directory)]):
            rows = csv.reader((package.read_text("RECORD") or "").splitlines())
            # Two packages may share a file, so its size proves nothing.
            files = (row[0] for row in rows if row and not row[0].endswith((".pyc", "/")))
            installed_by_uv = (package.read_text("INSTALLER") or "").strip() == "uv"
            if installed_by_uv and not all(os.path.lexists(directory / file) for file in files):
                names.add(package.name)
    return sorted(names)


def install_files(wheels: Iterable[Path], python: Path, target: Path, ctx: Context) -> None:
    """Install wheel files, without their dependencies and without keeping a copy."""
    with plain_paths(wheels) as paths:
        command = ["install", "--no-deps", "--no-cache", *paths]
        run_uv([*command, "--python", str(python), "--target", str(target)], ctx)


@contextmanager
def plain_paths(wheels: Iterable[Path]) -> Iterator[list[str]]:
    """Yield the wheels at paths that uv takes literally: to it, # ; [ and ${ mean something."""
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for wheel in wheels:
            if not re.fullmatch(r"[\w/.+-]+", str(wheel)):
                wheel = Path(shutil.copy(wheel, directory))
            paths.append(str(wheel))
        yield paths


def _for_platform(platform: Platform, glibc: str) -> list[str]:
    """Choose wheels for the platform and not for this machine, so every machine gets the same."""
    name = f"{platform.machine}-manylinux_{glibc.replace('.', '_')}"
    return [f"--python-platform={name}", "--only-binary=:all:"]


def _located(requirement: str, name: str, torch: TorchSource) -> str:
    if name == "torch" and torch.wheel:
        return f"torch @ {torch.wheel}"
    return requirement


def _indexes(torch: TorchSource, pinned: bool) -> list[str]:
    """uv's index options: torch and its dependencies come from torch's index where it has them.

    Once they are pinned, other packages must be free to come from PyPI: that index also holds a
    few stale versions of common ones.
    """
    strategy = "unsafe-best-match" if pinned else "first-index"
    if not torch.index:
        return []
    return ["--index", torch.index, "--index-strategy", strategy]


def _files(package: dict[str, Any]) -> list[dict[str, Any]]:
    return package.get("wheels") or [package["archive"]]


def _add_hashes(package: dict[str, Any], scratch: Path) -> None:
    for file in _files(package):
        if "sha256" not in file.setdefault("hashes", {}):
            url = file.get("url") or Path(file["path"]).absolute().as_uri()
            file["hashes"]["sha256"] = download(url, scratch / "wheel", package["name"])


def run_uv(
    command: list[str],
    ctx: Context,
    requirements: str = "",
    group: str = "pip",
    is_locked: bool = True,
    directory: Path | None = None,
    variables: Mapping[str, str | None] = {},
) -> str:
    """Run uv, by default away from the user's project. A variable that is None is removed."""
    usual = {"UV_CACHE_DIR": str(ctx.cache.directory("uv")), "UV_LINK_MODE": "hardlink"}
    index = package_index()
    if index:
        usual["UV_DEFAULT_INDEX"] = index
    options = ["--color", "never"]
    if ctx.offline:
        options.append("--offline")
    with (
        uv_network_settings() if is_locked else nullcontext(dict(os.environ)) as env,
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+") as output,
    ):
        merged = {**env, **usual, **variables}
        given.write(requirements)
        given.seek(0)
        with subprocess.Popen(
            [uv.find_uv_bin(), group, *command, *options],
            stdin=given,
            stdout=output,
            stderr=subprocess.PIPE,
            env={name: value for name, value in merged.items() if value is not None},
            cwd=directory or ctx.cache.directory("tmp"),
            text=True,
        ) as process:
            try:
                errors = "".join(_counting_downloads(process.stderr or (), ctx.events))
            except BaseException:
                process.kill()
                raise
        if process.returncode == 0:
            output.seek(0)
            return output.read()
    if "network was disabled" in errors or "connectivity is disabled" in errors:
        ctx.require_network("A Python package")
    name = " ".join(word for word in (group, *command[:1]) if not word.startswith("-"))
    raise _failure(f"`uv {name}` failed:\n{without_logins(errors.strip())}")


def _counting_downloads(lines: Iterable[str], events: Events) -> Iterator[str]:
    """Report uv's large downloads, and yield its other lines. It says only when each is whole."""
    sizes = {}
    done = 0
    for line in lines:
        started = re.fullmatch(r"Downloading (\S+) \(([\d.]+[KMG]iB)\)\s*", line)
        ended = re.fullmatch(r"\s*Downloaded (\S+)\s*", line)
        if started:
            sizes[started[1]] = parse_size(started[2], "uv's size")
        elif ended:
            done += sizes.get(ended[1], 0)
        else:
            if not line.startswith("Using CPython"):  # it would name the stand-in
                yield line
            continue
        events.download("Python packages", done, sum(sizes.values()))


def _failure(message: str) -> CuwheelsError:
    text = " ".join(message.split())  # uv wraps its lines
    if re.search("No space left|quota exceeded", text):
        return DiskFull(message)
    fix = next((fix for sign, fix in _FIXES.items() if re.search(sign, text)), _OTHER_FIX)
    if "No solution found" in text:
        return Unresolvable(message, fix)
    is_damaged = re.search(r"archive-v\d.*No such file|\.dist-info directory", text)
    if is_damaged:
        return DamagedDownload(message, fix)
    return FetchFailed(message, fix)
