"""The packages of a pylock.toml, which is also how uv tells us what it has resolved."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from cuwheels.model.platforms import Platform, tags_for_machine
from cuwheels.model.requirement import Location, PackageRequirement
from cuwheels.model.tags import marker_holds, suits_python


@dataclass(frozen=True)
class PackageFile:
    name: str
    url: str | None
    """None where a lock gives only the name, and the index has to be asked."""
    sha256: str | None


@dataclass(frozen=True)
class ResolvedPackage:
    name: str
    version: str | None
    """A directory may have none."""
    wheels: tuple[PackageFile, ...] = ()
    sdist: PackageFile | None = None
    location: Location | None = None
    """Its source, if that is not on an index."""
    index: str | None = None
    is_named_wheel: bool = False
    """It was asked for by the URL or the path of its wheel."""

    @property
    def requirement(self) -> PackageRequirement:
        """What asks for its source."""
        if self.location:
            return PackageRequirement(self.name, location=self.location)
        release = str(self.version).partition("+")[0]
        return PackageRequirement(self.name, SpecifierSet(f"=={release}"))

    def wheel_for(self, python: str, platform: Platform) -> PackageFile | None:
        for wheel in self.wheels:
            tags = parse_wheel_filename(wheel.name)[3]
            if suits_python(tags_for_machine(tags, platform.machine), python):
                return wheel
        return None


def applies(marker: str | None, python: str, platform: Platform) -> bool:
    """Whether a marker can hold on the platform. One that picks an extra or a group always can."""
    if not marker or re.search(r"\b(extras?|dependency_groups)\b", marker):
        return True
    return marker_holds(Marker(marker), python, platform.machine)


def packages_in(
    pylock: dict[str, Any], directory: Path, python: str, platform: Platform
) -> list[ResolvedPackage]:
    """List what it installs on one Python and platform. Its paths start at `directory`."""
    tables = pylock.get("packages", ())
    return [
        _package(each, directory)
        for each in tables
        if applies(each.get("marker"), python, platform)
    ]


def _package(table: dict[str, Any], directory: Path) -> ResolvedPackage:
    name = canonicalize_name(table["name"])
    version = table.get("version")
    if "vcs" in table:
        vcs = table["vcs"]
        url = vcs.get("url") or (directory / vcs["path"]).resolve().as_uri()
        location = Location("git", url, vcs["commit-id"], vcs.get("subdirectory", ""))
        return ResolvedPackage(name, version, location=location)
    if "directory" in table:
        place = table["directory"]
        path = str((directory / place["path"]).resolve())
        location = Location("directory", path, "", place.get("subdirectory", ""))
        return ResolvedPackage(name, version, location=location)
    if "archive" in table:
        archive = _file(table["archive"], directory)
        if archive.name.endswith(".whl"):
            return ResolvedPackage(name, version, (archive,), is_named_wheel=True)
        subdirectory = table["archive"].get("subdirectory", "")
        location = Location("archive", str(archive.url), "", subdirectory, archive.sha256)
        return ResolvedPackage(name, version, location=location)
    wheels = tuple(_file(each, directory) for each in table.get("wheels", ()))
    sdist = _file(table["sdist"], directory) if "sdist" in table else None
    return ResolvedPackage(name, version, wheels, sdist, index=table.get("index"))


def _file(table: dict[str, Any], directory: Path) -> PackageFile:
    url = table.get("url") or (directory / table["path"]).resolve().as_uri()
    name = table.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
    return PackageFile(name, url.partition("#")[0], table.get("hashes", {}).get("sha256"))
