"""Which wheels to pin in a project, and what they were built from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheels.fetch.http import local_path
from cuwheels.model.platforms import Platform
from cuwheels.model.pylock import applies
from cuwheels.model.requirement import Location
from cuwheels.model.tags import python_number
from cuwheels.user.project.files import PYPROJECT, REQUIREMENTS, Project
from cuwheels.user.project.urls import WrittenUrls


@dataclass(frozen=True)
class WheelPins:
    """An exact version with our tag is on no other index, so installers cannot substitute one."""

    project: Project
    wheels: Sequence[Path]
    pythons: Sequence[str]
    platform: Platform
    sources: Mapping[str, Location] = field(default_factory=dict)
    """What each wheel was built from, unless that is on the package index."""

    @property
    def listing(self) -> Path:
        return self.project.listing or self.project.file.with_name(REQUIREMENTS)

    @property
    def uses_uv(self) -> bool:
        return self.listing.name == PYPROJECT

    @property
    def versions(self) -> dict[str, str]:
        names = (parse_wheel_filename(wheel.name)[:2] for wheel in self.wheels)
        return {name: str(version) for name, version in names}

    @property
    def next_step(self) -> str:
        if self.project.kind == "pylock":
            return f"write {self.project.file.name} again"
        if self.uses_uv:
            return "run `uv lock`"
        return f"run `pip install -r {self.listing.name}`"

    def directory_from(self, file: Path) -> str:
        return os.path.relpath(self.wheels[0].parent.resolve(), file.parent)

    def source_text(self, name: str) -> str:
        """Name a source in a way that holds in another clone, and that gives away no secret."""
        location = self.sources[name]
        if location.kind == "git" or location.url.startswith(("http://", "https://")):
            return str(WrittenUrls.of(self.project).spelling_of(location))
        start = self.listing.parent if self.uses_uv else self.project.directory
        path = local_path(location.url) if location.kind == "archive" else location.url
        return str(replace(location, url=f"./{os.path.relpath(path, start)}", sha256=None))

    def applies(self, marker: object) -> bool:
        """Whether a line or a source with this marker is one that our wheels can stand in for."""
        text = str(marker) if marker else None
        return any(applies(text, python, self.platform) for python in self.pythons)

    def marker_beside(self, markers: Iterable[object]) -> str:
        """A marker that keeps our pin off whatever the project gives to other platforms."""
        if all(map(self.applies, markers)):
            return ""
        numbers = dict.fromkeys(map(python_number, self.pythons))
        pythons = " or ".join(f'python_version == "{number}"' for number in numbers)
        system = f'sys_platform == "linux" and platform_machine == "{self.platform.machine}"'
        return f"{system} and ({pythons})"
