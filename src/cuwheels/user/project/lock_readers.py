"""Reading the locks that uv does not: poetry.lock, and pylock.toml."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput
from cuwheels.model.pylock import PackageFile, ResolvedPackage, applies, packages_in
from cuwheels.model.requirement import Location
from cuwheels.plan.text_files import read_toml
from cuwheels.user.project.reading import Choice, Question
from cuwheels.util import MAX_LOCK_FILE


def read_pylock(question: Question) -> list[Choice]:
    resolver = question.resolver
    with _reading(question) as lock:
        if not str(lock.get("lock-version", "1.0")).startswith("1."):
            raise ValueError(f"its version is {lock['lock-version']}")
        pylock = {"packages": lock["packages"]}
        directory = question.project.directory
        return _choices(packages_in(pylock, directory, resolver.python, resolver.platform))


def read_poetry_lock(question: Question) -> list[Choice]:
    resolver = question.resolver
    packages = []
    with _reading(question) as lock:
        for table in lock["package"]:
            markers = table.get("markers", "")
            if isinstance(markers, dict):  # a group that always installs it has none
                markers = [markers.get(group) for group in table.get("groups", markers)]
            else:
                markers = [markers]
            if any(applies(marker, resolver.python, resolver.platform) for marker in markers):
                # Before its version 2, a lock listed the files apart.
                files = lock.get("metadata", {}).get("files", {}).get(table["name"], ())
                packages.append(_from_poetry({"files": files} | table, question.project.directory))
    return _choices(packages)


def _from_poetry(table: dict[str, Any], directory: Path) -> ResolvedPackage:
    name = canonicalize_name(table["name"])
    version = table["version"]
    source = table.get("source", {})
    kind = source.get("type", "legacy")
    subdirectory = source.get("subdirectory", "")
    files = [
        PackageFile(each["file"], None, each["hash"].partition("sha256:")[2] or None)
        for each in table["files"]
    ]
    wheels = tuple(file for file in files if file.name.endswith(".whl"))
    if kind == "legacy":
        sdist = next((file for file in files if file.name.endswith((".tar.gz", ".zip"))), None)
        return ResolvedPackage(name, version, wheels, sdist, index=source.get("url"))
    if kind == "git":
        location = Location("git", source["url"], source["resolved_reference"], subdirectory)
    elif kind == "directory":
        location = Location("directory", str((directory / source["url"]).resolve()))
    elif kind in ("url", "file"):
        url = source["url"] if kind == "url" else (directory / source["url"]).resolve().as_uri()
        if wheels:
            wheel = replace(wheels[0], url=url)
            return ResolvedPackage(name, version, (wheel,), is_named_wheel=True)
        location = Location("archive", url, "", subdirectory, files[0].sha256 if files else None)
    else:
        raise ValueError(f"{name} has a source of the unknown type '{kind}'")
    return ResolvedPackage(name, version, location=location)


def _choices(packages: list[ResolvedPackage]) -> list[Choice]:
    """Where extras choose between builds of torch, each goes with the builds of the same tag."""
    choices = []
    for torch in (package for package in packages if package.name == "torch"):
        ordered = sorted(packages, key=lambda package: _local_tag(package) == _local_tag(torch))
        by_name = {package.name: package for package in [*ordered, torch]}
        choices.append(Choice(list(by_name.values())))
    return choices or [Choice(packages)]


def _local_tag(package: ResolvedPackage) -> str:
    return str(package.version).partition("+")[2]


@contextmanager
def _reading(question: Question) -> Iterator[dict[str, Any]]:
    path = question.project.file
    if question.extras:
        fix = "Choose among its builds of torch with --torch, and leave packages out with --skip."
        raise BadInput(f"--extra does not apply to {path.name}.", fix)
    try:
        yield read_toml(path, MAX_LOCK_FILE)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).strip()
        raise BadInput(f"{path} cannot be read: {reason}", "Correct that file.") from None
