"""Reading what a project asks for: uv.lock, pylock.toml, pyproject.toml or requirements.txt."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pip_requirements_parser import InstallationError, RequirementsFile

from cuwheels.errors import BadInput
from cuwheels.model.platforms import Platform
from cuwheels.model.tags import marker_holds
from cuwheels.plan.text_files import read_saved_text, read_toml

PYPROJECT = "pyproject.toml"
REQUIREMENTS = "requirements.txt"
_TORCHS_INDEX = re.compile(r"/(cu\d{3}|cpu)/?$")


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version
    has_wheels: bool
    markers: tuple[Marker, ...] = ()
    """It is for the environments that match any of these; with none, for all."""
    is_from_index: bool = True


@dataclass
class Project:
    file: Path
    """What was read: a lock if there is one."""
    listing: Path | None = None
    """The file that people edit."""
    locked: list[LockedPackage] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    torch_index: str | None = None
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)

    @property
    def pinned_python(self) -> str | None:
        """The Python in `.python-version`, or else that of the project's `.venv`."""
        places = {".python-version": r"^[a-z@-]*", ".venv/pyvenv.cfg": r"^version\w* *= *"}
        for name, before in places.items():
            path = self.file.parent / name
            text = ""
            if path.is_file():
                text = read_saved_text(path).decode(errors="replace")
            found = re.search(rf"(?m){before}(3\.\d+)", text)
            if found:
                return found[1]
        return None


def read_project(path: Path) -> Project:
    """Read a directory's lock and listing, or the one file that `path` names."""
    path = path.expanduser().absolute()
    if not path.exists():
        raise BadInput(f"{path} does not exist.", "Give --project a directory or a file.")
    directory = path if path.is_dir() else path.parent
    if path.is_dir():
        locks = (path / name for name in ("uv.lock", "pylock.toml"))
        lock = next(filter(Path.is_file, locks), None)
        listing = _listing_in(directory, lock)
    elif path.name == "uv.lock" or path.name.startswith("pylock."):
        lock = path
        listing = _listing_in(directory, path)
    else:
        lock = None
        listing = path
    file = lock or listing
    if not file:
        raise BadInput(
            f"{directory} has no uv.lock, pylock.toml, requirements.txt, or {PYPROJECT} with "
            "dependencies.",
            "Give --project the path of the file that lists your packages.",
        )
    project = Project(file, listing)
    if listing:
        with _reading(listing):
            if listing.suffix.lower() == ".toml":
                _add_pyproject(project, listing)
            else:
                _add_requirements(project, listing)
    if lock:
        with _reading(lock):
            _add_lock(project, lock)
    return project


def applies(marker: Marker | None, python: str, platform: Platform) -> bool:
    """Whether a marker can hold on the platform. One that picks an extra or a group always can."""
    if re.search(r"\b(extras?|dependency_groups)\b", str(marker)):
        return True
    return marker_holds(marker, python, platform.machine)


def requirements_file(path: Path) -> Any:
    return RequirementsFile.from_file(str(path), include_nested=True)


def _listing_in(directory: Path, lock: Path | None) -> Path | None:
    pyproject = directory / PYPROJECT
    requirements = directory / REQUIREMENTS
    if pyproject.is_file():
        with _reading(pyproject):
            if _declared(read_toml(pyproject)) or (lock and lock.name == "uv.lock"):
                return pyproject
    return requirements if requirements.is_file() else None


def _declared(pyproject: dict[str, Any]) -> list[str]:
    """Its dependencies, with those of every extra and group."""
    table = pyproject.get("project", {})
    groups = [table.get("dependencies", []), *table.get("optional-dependencies", {}).values()]
    groups += pyproject.get("dependency-groups", {}).values()
    return [text for group in groups for text in group if isinstance(text, str)]


def _add_pyproject(project: Project, path: Path) -> None:
    pyproject = read_toml(path)
    table = pyproject.get("project", {})
    uv = pyproject.get("tool", {}).get("uv", {})
    sources = {
        canonicalize_name(name): given if isinstance(given, list) else [given]
        for name, given in uv.get("sources", {}).items()
    }
    elsewhere = {name for name, given in sources.items() if not any("index" in s for s in given)}
    elsewhere.add(canonicalize_name(table.get("name", "")))
    declared = map(Requirement, _declared(pyproject))
    project.requirements = [r for r in declared if canonicalize_name(r.name) not in elsewhere]
    project.constraints = list(map(Requirement, uv.get("constraint-dependencies", ())))
    project.requires_python = SpecifierSet(table.get("requires-python", ""))
    named = {source.get("index") for source in sources.get(canonicalize_name("torch"), ())}
    indexes = [i for i in uv.get("index", ()) if i.get("name") in named or not i.get("explicit")]
    urls = [*(index["url"] for index in indexes), *uv.get("extra-index-url", ())]
    project.torch_index = _torchs_index(urls)


def _add_requirements(project: Project, path: Path) -> None:
    parsed = requirements_file(path)
    for bad in parsed.invalid_lines:
        where = f"{bad.filename}, line {bad.line_number}"
        raise BadInput(f"{where}: {bad.error_message.strip()}", "Correct that line.")
    for line in parsed.requirements:
        if line.req:
            requirement = Requirement(str(line.req))
            if line.link:  # as in git+URL#egg=NAME
                requirement.url = line.link.url
                requirement.specifier = SpecifierSet()
            requirement.marker = Marker(str(line.marker)) if line.marker else None
            if line.is_constraint:
                listed = project.constraints
            else:
                listed = project.requirements
            listed.append(requirement)
    given = [line.options for line in parsed.options]
    urls = [url for o in given for url in (o.get("index_url"), *o.get("extra_index_urls", ()))]
    project.torch_index = _torchs_index(list(filter(None, urls)))


def _torchs_index(urls: list[str]) -> str | None:
    """Of the indexes that are named like PyTorch's, one for CUDA if there is any."""
    return min(filter(_TORCHS_INDEX.search, urls), key=lambda url: "/cpu" in url, default=None)


def _add_lock(project: Project, path: Path) -> None:
    lock = read_toml(path)
    project.requires_python &= SpecifierSet(lock.get("requires-python", ""))
    for package in lock["package" if path.name == "uv.lock" else "packages"]:
        if "version" not in package:  # a directory whose version is dynamic
            continue
        markers = package.get("resolution-markers") or filter(None, [package.get("marker")])
        if "source" in package:
            is_from_index = "registry" in package["source"]
        else:
            is_from_index = package.keys().isdisjoint({"vcs", "directory", "archive"})
        project.locked.append(
            LockedPackage(
                canonicalize_name(package["name"]),
                Version(package["version"]),
                bool(package.get("wheels")),
                tuple(map(Marker, markers)),
                is_from_index,
            )
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InstallationError, ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, KeyError):
            reason = f"it has no {error}"
        else:
            reason = str(error).strip()
        raise BadInput(f"{path} cannot be read: {reason}", "Correct that file.") from None
