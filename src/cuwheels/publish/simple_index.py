"""The pages that pip and uv read."""

import json
from collections import defaultdict
from collections.abc import Mapping
from html import escape
from urllib.parse import quote

from cuwheels.model.listing import IndexEntry

API_VERSION = "1.1"


def simple_pages(entries: list[IndexEntry]) -> dict[str, str]:
    """The pages that installers read: PEP 503 and 691, with the keys of 592, 658, 700 and 714."""
    projects = defaultdict(list)
    for entry in entries:
        projects[entry.project].append(entry)
    pages = {
        "simple/index.html": _html([f'<a href="{name}/">{name}</a>' for name in projects]),
        "simple/index.json": _json({"projects": [{"name": name} for name in projects]}),
    }
    for name, files in projects.items():
        versions = list(map(str, sorted({entry.version for entry in files})))
        page = {"name": name, "versions": versions, "files": list(map(_file, files))}
        pages[f"simple/{name}/index.html"] = _html(list(map(_anchor, files)))
        pages[f"simple/{name}/index.json"] = _json(page)
    return pages


def _url(entry: IndexEntry) -> str:
    return entry.url or f"../../wheels/{quote(entry.file)}"


def _anchor(entry: IndexEntry) -> str:
    attributes = {
        "href": f"{_url(entry)}#sha256={entry.sha256}",
        "data-requires-python": entry.requires_python,
        "data-core-metadata": f"sha256={entry.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={entry.metadata_sha256}",
        "data-upload-time": entry.uploaded or None,  # uv reads it, for --exclude-newer
        "data-yanked": entry.yanked,
    }
    given = " ".join(f'{k}="{escape(v)}"' for k, v in attributes.items() if v is not None)
    return f"<a {given}>{escape(entry.file)}</a>"


def _file(entry: IndexEntry) -> dict[str, object]:
    # The older key for metadata is left out: in JSON it crashes the pip releases that know it.
    file: dict[str, object] = {
        "filename": entry.file,
        "url": _url(entry),
        "hashes": {"sha256": entry.sha256},
        "core-metadata": {"sha256": entry.metadata_sha256},
        "size": entry.size,
        "upload-time": entry.uploaded,
        "yanked": entry.yanked is not None and (entry.yanked or True),
    }
    if entry.requires_python:
        file["requires-python"] = entry.requires_python
    return file


def _html(anchors: list[str]) -> str:
    head = f'<meta charset="utf-8"><meta name="pypi:repository-version" content="{API_VERSION}">'
    body = "".join(f"{anchor}<br>\n" for anchor in anchors)
    head += "<title>Wheels</title>"
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{body}</body></html>\n"


def _json(page: Mapping[str, object]) -> str:
    return json.dumps({"meta": {"api-version": API_VERSION}, **page}, indent=1)
