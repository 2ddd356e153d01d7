"""Pinning our wheels in a project, for uv and pip."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from cuwheels.errors import BadInput
from cuwheels.model.platforms import Platform
from cuwheels.plan.text_files import read_saved_text
from cuwheels.user.project.files import PYPROJECT, REQUIREMENTS, Project, applies, requirements_file
from cuwheels.util import file_digest, write_atomically

INDEX_NAME = "cuwheels"
_OUR_LINKS = "  # cuwheels"


@dataclass(frozen=True)
class WheelPins:
    """Pins our wheels in the project, so that installers cannot substitute PyPI's.

    An exact version with our tag is on no other index, and in no sdist.
    """

    project: Project
    wheels: Sequence[Path]
    pythons: Sequence[str]
    platform: Platform

    @property
    def listing(self) -> Path:
        return self.project.listing or self.project.file.with_name(REQUIREMENTS)

    @property
    def uses_uv(self) -> bool:
        return self.listing.name == PYPROJECT

    @property
    def directory(self) -> str:
        return os.path.relpath(self.wheels[0].parent.absolute(), self.listing.parent)

    @property
    def versions(self) -> dict[str, str]:
        names = (parse_wheel_filename(wheel.name)[:2] for wheel in self.wheels)
        return {name: str(version) for name, version in names}

    @property
    def next_step(self) -> str:
        if self.project.file.name.startswith("pylock"):
            return f"write {self.project.file.name} again"
        if self.uses_uv:
            return "run `uv lock`"
        return f"run `pip install -r {self.listing.name}`"

    def for_uv(self, pyproject: str = "") -> str:
        document = tomlkit.parse(pyproject)
        uv = document.setdefault("tool", tomlkit.table(True)).setdefault("uv", tomlkit.table())
        limits = uv.setdefault("constraint-dependencies", tomlkit.array().multiline(True))
        for name, version in self.versions.items():
            pin = f"{name}=={version}{self._marker_for(name, uv.get('sources', {}))}"
            earlier = [n for n, text in enumerate(limits) if _is_our_pin(text, name, version)]
            if earlier:
                limits[earlier[0]] = pin
            else:
                limits.append(pin)
        indexes = uv.setdefault("index", tomlkit.aot())
        ours = [index for index in indexes if index.get("name") == INDEX_NAME]
        if ours:
            ours[0]["url"] = self.directory
        else:  # uv takes a package from the first index that has it
            indexes.insert(0, {"name": INDEX_NAME, "url": self.directory, "format": "flat"})
        for name, source in self._our_sources(uv.get("sources", {})):
            if self._applies(source.get("marker")):
                if "index" not in source:
                    raise _is_a_fork(name, self.listing)
                source["index"] = INDEX_NAME
        return tomlkit.dumps(document)

    def for_pip(self) -> str:
        pins = (f"{name}=={version}\n" for name, version in self.versions.items())
        return f"{self._links}\n{''.join(pins)}"

    def write(self) -> list[Path]:
        """Return the files that hold the lines now."""
        if self.uses_uv:
            texts = {self.listing: self.for_uv(_read(self.listing))}
        else:
            texts = self._edited()
        for path, text in texts.items():
            newline = "\r\n" if b"\r" in path.read_bytes() else "\n"
            mode = path.stat().st_mode
            write_atomically(
                path.resolve(), text.replace("\n", newline).encode(errors="surrogateescape")
            )
            path.chmod(mode)
        return list(texts)

    @property
    def _links(self) -> str:
        return f"--find-links {shlex.quote(self.directory)}"

    def _edited(self) -> dict[Path, str]:
        """The requirements files, with our version in place of any other that they name."""
        parsed = requirements_file(self.listing).requirements
        has_hashes = any(each.hash_options for each in parsed)
        files = {self.listing: _read(self.listing).splitlines()}
        ours = [e for e in parsed if e.name and canonicalize_name(e.name) in self.versions]
        ours = [each for each in ours if self._applies(each.marker)]
        for each in sorted(ours, key=lambda each: -each.line_number):
            if each.link:
                raise _is_a_fork(each.name, Path(each.filename))
            path = Path(each.filename)
            lines = files.setdefault(path, _read(path).splitlines())
            first = each.line_number - 1
            last = first
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            comment = re.search(r"\s+#.*", lines[last])
            pin = self._pin(each.name, has_hashes, each)
            lines[first : last + 1] = [pin + (comment[0] if comment else "")]
        named = {canonicalize_name(each.name) for each in ours if not each.is_constraint}
        listed = [line for line in files[self.listing] if not _is_our_links(line)]
        listed += [self._pin(name, has_hashes) for name in self.versions if name not in named]
        files[self.listing] = [*listed, self._links + _OUR_LINKS]
        return {path: "".join(f"{line}\n" for line in lines) for path, lines in files.items()}

    def _pin(self, name: str, has_hashes: bool, old: Any = None) -> str:
        key = canonicalize_name(name)
        extras = ""
        if old and old.extras:
            extras = f"[{','.join(sorted(old.extras))}]"
        if old and old.marker:
            marker = f" ; {old.marker}"
        else:
            marker = self._marker_for(key, {})
        hashed = [w for w in self.wheels if has_hashes and parse_wheel_filename(w.name)[0] == key]
        hashes = "".join(f" --hash=sha256:{file_digest(wheel)}" for wheel in hashed)
        return f"{name}{extras}=={self.versions[key]}{marker}{hashes}"

    def _applies(self, marker: object) -> bool:
        """Whether a line or a source with this marker is one that our wheels can stand in for."""
        parsed = Marker(str(marker)) if marker else None
        return any(applies(parsed, python, self.platform) for python in self.pythons)

    def _our_sources(self, sources: dict[str, Any]) -> list[tuple[str, Any]]:
        return [
            (canonicalize_name(name), source)
            for name, given in sources.items()
            if canonicalize_name(name) in self.versions
            for source in (given if isinstance(given, list) else [given])
        ]

    def _marker_for(self, name: str, sources: dict[str, Any]) -> str:
        """A marker that keeps our pin off whatever the project gives to other platforms."""
        markers = [s.get("marker") for each, s in self._our_sources(sources) if each == name]
        markers += [
            r.marker for r in self.project.requirements if canonicalize_name(r.name) == name
        ]
        if all(map(self._applies, markers)):
            return ""
        pythons = " or ".join(f'python_version == "{python}"' for python in self.pythons)
        system = f'sys_platform == "linux" and platform_machine == "{self.platform.machine}"'
        return f" ; {system} and ({pythons})"


def require_listing(project: Project) -> None:
    if not project.listing:
        raise BadInput(
            f"{project.file} is written by a tool, from a file that is not beside it.",
            "Leave out --write, and add the printed lines to that file.",
        )


def _is_a_fork(name: str, path: Path) -> BadInput:
    return BadInput(
        f"{path} takes {name} from a URL or a directory, and the wheel is from another source.",
        "Leave out --write, or take that source out first. Nothing was edited.",
    )


def _is_our_links(line: str) -> bool:
    return line.startswith("--find-links ") and line.endswith(_OUR_LINKS)


def _is_our_pin(text: str, name: str, version: str) -> bool:
    requirement = Requirement(text)
    is_ours = "+" in str(requirement.specifier) or requirement.specifier == f"=={version}"
    return canonicalize_name(requirement.name) == name and is_ours


def _read(path: Path) -> str:
    return read_saved_text(path).decode(errors="surrogateescape")
