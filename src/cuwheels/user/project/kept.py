"""What an earlier `--write` has pinned in a project, and the project as it would be without.

uv cannot resolve those pins in a new clone, or after a move to another torch, until the wheels
are built again.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.fetch.http import local_path
from cuwheels.model.base import as_version
from cuwheels.model.local_tag import LocalTag
from cuwheels.model.requirement import Location, parse_requirement
from cuwheels.plan.source_tree.metadata import valid_requirements
from cuwheels.user.project.files import PYPROJECT, Project, read_pyproject, table_at
from cuwheels.user.project.requirements_files import Line, expand_variables, read_lines
from cuwheels.user.project.uv_tables import (
    WHEELHOUSE_TABLE,
    Document,
    conditions_of,
    is_our_index,
    is_our_source,
    sources_of,
    urls_of,
)

LINKS_COMMENT = "  # cuwheels"
SOURCE_COMMENT = "  # cuwheels: built from "
SOURCE_IN_COMMENT = re.compile(rf"\s*{SOURCE_COMMENT.strip()} ('[^']*'|\S+)")


@dataclass(frozen=True)
class KeptPins:
    versions: dict[str, Version] = field(default_factory=dict)
    sources: dict[str, Location] = field(default_factory=dict)
    """Where a wheel's source was, unless that is the package index."""
    outdated: set[str] = field(default_factory=set)
    """The packages whose URL has been edited since they were pinned."""


def read_kept_pins(project: Project) -> KeptPins:
    listing = project.listing
    if listing is None:
        return KeptPins()
    if listing.name == PYPROJECT:
        return _in_pyproject(listing, project.members)
    lines = [line for each in read_lines(listing).values() for line in each]
    kept = KeptPins()
    if not any(map(is_our_links, lines)):
        return kept
    for line in lines:
        pinned = our_pin(line.requirement_text)
        source = SOURCE_IN_COMMENT.search(line.comment)
        if pinned:
            kept.versions[pinned[0]] = pinned[1]
        if source and line.named:
            (text,) = shlex.split(source[1])
            location = _location(text, project.directory)
            kept.sources[canonicalize_name(line.named.name)] = location
    return kept


def _in_pyproject(path: Path, members: Sequence[Path]) -> KeptPins:
    document = read_pyproject(path)
    uv = table_at(document, "tool", "uv")
    kept = KeptPins()
    if not any(map(is_our_index, uv.get("index", ()))):
        return kept
    table = table_at(document, "tool", WHEELHOUSE_TABLE)
    if table.get("format", 1) != 1:
        message = f"{path} has format {table['format']} of [tool.{WHEELHOUSE_TABLE}]."
        raise BadInput(message, "Upgrade cuwheels to read it.")
    documents: list[Document] = [
        document,
        *(read_pyproject(each / PYPROJECT) for each in members[1:]),
    ]
    for text in valid_requirements(uv.get("constraint-dependencies", ())):
        name = canonicalize_name(Requirement(text).name)
        pinned = our_pin(text)
        source = table_at(table, "built-from").get(name)
        if not (pinned or source):
            continue
        if urls_of(name, documents) != list(table_at(table, "urls").get(name, ())):
            kept.outdated.add(name)
            continue
        if pinned:
            kept.versions[name] = pinned[1]
        if source:
            kept.sources[name] = _location(str(source), path.parent)
    return kept


def _location(text: str, directory: Path) -> Location:
    location = parse_requirement(expand_variables(text), directory).location
    if location is None:
        raise BadInput(f"A wheel is said to be built from '{text}'.", "Give a URL or a path there.")
    return location


def our_pin(text: str) -> tuple[str, Version] | None:
    """The name and the version, if this requires exactly a version with our tag."""
    with suppress(InvalidRequirement):
        requirement = Requirement(str(text))
        for rule in requirement.specifier:
            version = as_version(rule.version)
            if rule.operator == "==" and version and our_tag(version):
                return canonicalize_name(requirement.name), version
    return None


def our_tag(version: Version) -> LocalTag | None:
    tag = LocalTag.of(version)
    return tag if tag and tag.torch else None


def is_our_links(line: Line) -> bool:
    return line.option[0] == "--find-links" and line.comment == LINKS_COMMENT


def unpinned_line(line: Line, kept: KeptPins) -> str:
    """A requirement's text, with the source or the release in place of our wheel."""
    requirement = line.named
    if requirement is None:
        return line.requirement_text
    name = canonicalize_name(requirement.name)
    pinned = our_pin(line.requirement_text)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    if name in kept.sources and SOURCE_IN_COMMENT.search(line.comment):
        return f"{name}{extras} @ {kept.sources[name].as_url()}{marker}"
    if pinned and name in kept.versions:
        return f"{name}{extras}=={pinned[1].public}{marker}"
    return line.requirement_text


def unpin_pyproject(document: Document, kept: KeptPins) -> None:
    """Take our index out, and put back the releases and the sources that it stands in for."""
    uv = table_at(document, "tool", "uv")
    for position in reversed(range(len(uv.get("index", ())))):
        if is_our_index(uv["index"][position]):
            del uv["index"][position]
    if not uv.get("index", True):
        del uv["index"]
    limits = uv.get("constraint-dependencies", [])
    for position, text in enumerate(limits):
        pinned = our_pin(text)
        if pinned and pinned[0] in (*kept.outdated, *kept.sources):  # its version may have moved
            limits[position] = pinned[0]
        elif pinned and pinned[0] in kept.versions:
            limits[position] = re.sub(r"==[^\s;]+", f"=={pinned[1].public}", text, count=1)
    sources = table_at(uv, "sources")
    replaced = table_at(document, "tool", WHEELHOUSE_TABLE, "replaced")
    for key in list(sources):
        name = canonicalize_name(key)
        entries = sources_of(sources[key])
        ours = list(filter(is_our_source, entries))
        restored = [each for each in entries if each not in ours]
        if name in kept.sources:
            restored += [conditions_of(each) | _as_uv_source(kept.sources[name]) for each in ours]
        elif ours:
            restored += replaced.get(name, ())
        sources[key] = restored
        if not restored:
            del sources[key]


def _as_uv_source(location: Location) -> dict[str, str]:
    if location.kind == "directory":
        return {"path": str(Path(location.url, location.subdirectory))}
    source = {"subdirectory": location.subdirectory} if location.subdirectory else {}
    if location.kind == "git":
        return source | {"git": location.url, "rev": location.ref}
    if location.url.startswith("file:"):
        return {"path": str(local_path(location.url))}
    return source | {"url": location.url}
