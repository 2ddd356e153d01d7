"""The tables of a pyproject.toml that pins are read from and written to."""

from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.plan.source_tree.metadata import valid_requirements
from cuwheels.user.project.files import table_at

# A whole file, as tomlkit reads it or as plain data.
Document = dict[str, Any]
INDEX_NAME = "cuwheels"
WHEELHOUSE_TABLE = "cuwheels-wheelhouse"


def uv_table(document: Document) -> Any:
    return document.setdefault("tool", tomlkit.table(True)).setdefault("uv", tomlkit.table())


def is_our_index(index: object) -> bool:
    return isinstance(index, dict) and index.get("name") == INDEX_NAME


def is_our_source(source: dict[str, Any]) -> bool:
    return bool(source.get("index") == INDEX_NAME)


def sources_of(given: Any) -> list[Any]:
    """The entries of one package under [tool.uv.sources], which may be a table or a list."""
    entries = given if isinstance(given, list) else [given]
    return [each for each in entries if isinstance(each, dict)]


def sources_named(name: str, document: Document) -> list[Any]:
    sources = table_at(document, "tool", "uv", "sources")
    keys = [key for key in sources if canonicalize_name(key) == name]
    return [source for key in keys for source in sources_of(sources[key])]


def conditions_of(source: dict[str, Any]) -> dict[str, Any]:
    """The keys of a source that say when it applies."""
    return {key: source[key] for key in ("marker", "extra", "group") if key in source}


def requirements_on(name: str, document: Document) -> list[Requirement]:
    """Every requirement, constraint and override that names a package."""
    project = table_at(document, "project")
    uv = table_at(document, "tool", "uv")
    lists = [project.get("dependencies", ()), *table_at(project, "optional-dependencies").values()]
    lists += table_at(document, "dependency-groups").values()
    lists += [uv.get(f"{kind}-dependencies", ()) for kind in ("dev", "constraint", "override")]
    texts = valid_requirements(text for each in lists for text in each if isinstance(text, str))
    return [each for each in map(Requirement, texts) if canonicalize_name(each.name) == name]


def urls_of(name: str, documents: list[Document]) -> list[str]:
    """The URLs that stand in a package's requirements."""
    return sorted({r.url for each in documents for r in requirements_on(name, each) if r.url})


def inline_tables(tables: list[dict[str, Any]]) -> Any:
    array = tomlkit.array()
    for fields in tables:
        table = tomlkit.inline_table()
        table.update(fields)
        array.append(table)
    return array
