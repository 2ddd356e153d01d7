"""Pinning our wheels in files of requirements."""

import shlex
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from cuwheels.user.project.files import read_project_text
from cuwheels.user.project.kept import (
    LINKS_COMMENT,
    SOURCE_COMMENT,
    SOURCE_IN_COMMENT,
    is_our_links,
)
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.requirements_files import Line, read_lines
from cuwheels.user.project.urls import place_of
from cuwheels.util import file_digest


def lines_for_pip(pins: WheelPins) -> str:
    lines = [_links(pins), *(_pin(pins, name, set(), "", False) for name in pins.versions)]
    return "".join(f"{line}\n" for line in lines)


def pinned_for_pip(pins: WheelPins) -> dict[Path, str]:
    """The text of each file, with our version in place of any other that it names."""
    files = read_lines(pins.listing)
    lines = [line for each in files.values() for line in each]
    has_hashes = any("--hash" in line.text for line in lines)
    names = {line: _package_of(line, pins) for line in lines}
    texts = {path: read_project_text(path).split("\n") for path in files}
    pinned = set()
    for line in reversed(lines):
        name = names[line]
        place = slice(line.first, line.first + line.count)
        if is_our_links(line):
            del texts[line.path][place]
        elif name and pins.applies(line.marker):
            extras = line.named.extras if line.named else set()
            pin = _pin(pins, name, extras, line.marker, has_hashes)
            texts[line.path][place] = [pin + SOURCE_IN_COMMENT.sub("", line.comment)]
            if not line.is_constraint:
                pinned.add(name)
    listed = texts[pins.listing]
    if listed[-1] == "":
        listed.pop()
    for name in pins.versions:
        if name not in pinned:
            marker = pins.marker_beside(line.marker for line in lines if names[line] == name)
            listed.append(_pin(pins, name, set(), marker, has_hashes))
    listed += [_links(pins) + LINKS_COMMENT, ""]
    return {path: "\n".join(each) for path, each in texts.items()}


def _links(pins: WheelPins) -> str:
    return f"--find-links {shlex.quote(pins.directory_from(pins.listing))}"


def _package_of(line: Line, pins: WheelPins) -> str | None:
    """Which of our wheels the line asks for, by its name or by the place of its source."""
    located = line.located(pins.project.directory)
    name = line.named.name if line.named else located and located.name
    if name and canonicalize_name(name) in pins.versions:
        return canonicalize_name(name)
    written = located and located.location
    for name in pins.sources.keys() & pins.versions:
        source = pins.sources[name]
        is_same_url = written and place_of(written.url) == place_of(source.url)
        if written and is_same_url and written.subdirectory == source.subdirectory:
            return name
    return None


def _pin(pins: WheelPins, name: str, extras: set[str], marker: str, has_hashes: bool) -> str:
    text = name
    if extras:
        text += f"[{','.join(sorted(extras))}]"
    text += f"=={pins.versions[name]}"
    if marker:
        text += f" ; {marker}"
    for wheel in pins.wheels:
        if has_hashes and parse_wheel_filename(wheel.name)[0] == name:
            text += f" --hash=sha256:{file_digest(wheel)}"
    if name in pins.sources:
        source = pins.source_text(name)
        text += SOURCE_COMMENT + (f"'{source}'" if " " in source else source)
    return text
