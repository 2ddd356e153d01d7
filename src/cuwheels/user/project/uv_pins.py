"""Pinning our wheels in a pyproject.toml, or in those of a workspace."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from cuwheels.errors import BadInput
from cuwheels.user.project.files import PYPROJECT, read_pyproject, table_at
from cuwheels.user.project.pins import WheelPins
from cuwheels.user.project.uv_tables import (
    INDEX_NAME,
    WHEELHOUSE_TABLE,
    Document,
    conditions_of,
    inline_tables,
    is_our_index,
    is_our_source,
    requirements_on,
    sources_named,
    sources_of,
    urls_of,
    uv_table,
)

_INDEX_HEADER = re.compile(r"(?m)^[ \t]*\[\[ *tool\.uv\.index *\]\]")
_BY_HAND = "Leave out --write, and add the printed lines yourself. Nothing was edited."


def lines_for_uv(pins: WheelPins) -> str:
    """The lines for a project that has none of these tables yet."""
    document = tomlkit.document()
    members: list[Document] = list(_members(pins).values())
    _add_constraints(pins, document, members)
    for name in sorted(pins.sources.keys() & pins.versions):
        _add_source(document, name, {"index": INDEX_NAME})
    _add_index(document, pins.directory_from(pins.listing))
    _note_sources(pins, document, members)
    return tomlkit.dumps(document)


def pinned_for_uv(pins: WheelPins) -> dict[Path, str]:
    """The new text of each file. tomlkit garbles some layouts, so plain data is edited too."""
    documents = _members(pins)
    intended: dict[Path, Document] = {path: each.unwrap() for path, each in documents.items()}
    with_index = _edit(pins, intended)
    for path in with_index:
        _add_index(intended[path], pins.directory_from(path))
    texts = {}
    with suppress(TOMLKitError, ValueError):
        _edit(pins, dict(documents))
        for path, document in documents.items():
            text = tomlkit.dumps(document)
            if path in with_index:
                text = _text_with_index(text, pins.directory_from(path))
            if tomlkit.parse(text).unwrap() == intended[path]:
                texts[path] = text
    for path in documents.keys() - texts:
        raise BadInput(f"The way that {path} is laid out cannot be edited safely.", _BY_HAND)
    return texts


def _members(pins: WheelPins) -> dict[Path, tomlkit.TOMLDocument]:
    paths = [each / PYPROJECT for each in pins.project.members]
    if pins.uses_uv and not paths:
        paths = [pins.listing]
    return {path: read_pyproject(path) for path in paths}


def _edit(pins: WheelPins, documents: dict[Path, Document]) -> set[Path]:
    """Make every change but adding our index. Return the files that need that."""
    members = list(documents.values())
    _add_constraints(pins, documents[pins.listing], members)
    with_index = {pins.listing}
    for path, document in documents.items():
        for name in pins.versions:
            if _redirect(pins, name, document):
                # uv would take the root's path to the wheels as relative to a member.
                with_index.add(path)
    _note_sources(pins, documents[pins.listing], members)
    return with_index


def _add_constraints(pins: WheelPins, root: Document, members: list[Document]) -> None:
    empty = tomlkit.array().multiline(True)
    limits = uv_table(root).setdefault("constraint-dependencies", empty)
    for name, version in pins.versions.items():
        marker = pins.marker_beside(m for each in members for m in _markers_of(name, each))
        pin = " ; ".join(filter(None, [f"{name}=={version}", marker]))
        earlier = [n for n, text in enumerate(limits) if _is_earlier_pin(pins, text, name)]
        if earlier:
            limits[earlier[0]] = pin
        else:
            limits.append(pin)


def _is_earlier_pin(pins: WheelPins, text: str, name: str) -> bool:
    requirement = Requirement(text)
    specifier = requirement.specifier
    is_ours = "+" in str(specifier) or specifier == f"=={pins.versions[name]}"
    is_same = canonicalize_name(requirement.name) == name
    return is_same and is_ours and pins.applies(requirement.marker)


def _markers_of(name: str, document: Document) -> list[object]:
    markers: list[object] = [source.get("marker") for source in sources_named(name, document)]
    return markers + [requirement.marker for requirement in requirements_on(name, document)]


def _redirect(pins: WheelPins, name: str, document: Document) -> bool:
    """Point the package's sources for our platform at our index. Return whether it has any."""
    sources = [each for each in sources_named(name, document) if pins.applies(each.get("marker"))]
    places = [{k: each[k] for k in each if k not in conditions_of(each)} for each in sources]
    if any(place != places[0] for place in places):
        message = f"The project takes {name} from several places, and one wheel cannot be them all."
        raise BadInput(message, _BY_HAND)
    originals = [dict(each) for each in sources if not is_our_source(each)]
    if originals:
        _note(document, "replaced", name, inline_tables(originals))
    for source in sources:
        for key in set(source) - {"index", *conditions_of(source)}:
            del source[key]
        source["index"] = INDEX_NAME
    has_url = any(r.url and pins.applies(r.marker) for r in requirements_on(name, document))
    if has_url and not sources:
        marker = pins.marker_beside(_markers_of(name, document))
        condition = {"marker": marker} if marker else {}
        _add_source(document, name, {"index": INDEX_NAME, **condition})
    return has_url or bool(sources)


def _add_source(document: Document, name: str, fields: dict[str, str]) -> None:
    sources = uv_table(document).setdefault("sources", tomlkit.table())
    key = next((key for key in sources if canonicalize_name(key) == name), name)
    others = [dict(source) for source in sources_of(sources.get(key))]
    array = inline_tables([fields, *others])
    sources[key] = array if others else array[0]


def _note_sources(pins: WheelPins, root: Document, members: list[Document]) -> None:
    for name in pins.versions:
        _note(root, "built-from", name, pins.source_text(name) if name in pins.sources else None)
        _note(root, "urls", name, urls_of(name, members))


def _note(document: Document, key: str, name: str, value: Any) -> None:
    """Set a package's entry in one of our own tables, or with no value remove it."""
    if not value:
        table_at(document, "tool", WHEELHOUSE_TABLE, key).pop(name, None)
        return
    table = document["tool"].setdefault(WHEELHOUSE_TABLE, tomlkit.table())
    table["format"] = 1
    table.setdefault(key, tomlkit.table())[name] = value


def _add_index(document: Document, url: str) -> None:
    indexes = uv_table(document).setdefault("index", tomlkit.aot())
    ours = list(filter(is_our_index, indexes))
    if ours:
        ours[0]["url"] = url
    else:  # uv takes a package from the first index that has it
        indexes.insert(0, {"name": INDEX_NAME, "url": url, "format": "flat"})


def _text_with_index(text: str, url: str) -> str:
    """tomlkit loses an index that is added where other tables stand between the existing ones."""
    document = tomlkit.parse(text)
    first = _INDEX_HEADER.search(text)
    if first is None or any(map(is_our_index, uv_table(document)["index"])):
        _add_index(document, url)
        return tomlkit.dumps(document)
    ours = tomlkit.dumps({"name": INDEX_NAME, "url": url, "format": "flat"})
    return f"{text[: first.start()]}[[tool.uv.index]]\n{ours}\n{text[first.start() :]}"
