"""Every file of a site, from its listing, its lock files and its build commands alone."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from itertools import groupby
from urllib.parse import quote

import jinja2
from packaging.version import Version

from cuwheels.model.facts import gpu_examples, minimum_driver, release_of
from cuwheels.platforms import Platform
from cuwheels.publish.listing import IndexEntry, Listing, Served, platforms_in
from cuwheels.publish.offers import Offer, constraints, offers_of, wheel_link
from cuwheels.publish.pylock import Pylocks

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
API_VERSION = "1.1"
# By a wheel's path, the command that builds it from published compile results.
BuildCommands = dict[str, str]


@dataclass(frozen=True)
class Section:
    """One index on one platform, as people see it: only the wheels that an installer would take."""

    name: str
    platform: Platform
    offers: list[Offer]
    commands: BuildCommands

    @property
    def wheels(self) -> list[IndexEntry]:
        current = {entry.file: entry for offer in self.offers for entry in offer.wheels.values()}
        return [current[file] for file in sorted(current)]

    @property
    def built(self) -> IndexEntry | None:
        return next((entry for entry in self.wheels if entry.torch), None)

    @property
    def driver(self) -> int | None:
        usual = minimum_driver(self.built.cuda) if self.built and self.built.cuda else None
        own = (s.driver for entry in self.wheels for s in entry.gpus.values() if s.route != "ptx")
        return max(filter(None, [usual, *own])) if usual else None

    @property
    def gpus(self) -> list[str]:
        return sorted({gpu for entry in self.wheels for gpu in entry.gpus}, key=Version)

    @property
    def build_commands(self) -> list[str]:
        """One for each package, on the newest Python for which its results are published."""
        found = {
            entry.project: self.commands[entry.path]
            for offer in self.offers
            for entry in offer.wheels.values()
            if entry.path in self.commands
        }
        return [found[project] for project in sorted(found)]

    def pythons_of(self, entry: IndexEntry) -> str:
        return ", ".join(o.python for o in self.offers if o.wheels.get(entry.project) == entry)


def site_files(listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> dict[str, bytes]:
    files = plain_files(listing, pylocks)
    for index, entries in listing.indexes().items():
        files |= {f"{index}/{n}": text.encode() for n, text in simple_pages(entries).items()}
    sections = _sections(listing, commands)
    page = _render("page.html", listing, pylocks, sections=sections, choices=_choices(sections))
    readme = markdown(listing, pylocks, commands)
    return files | {"README.md": readme.encode(), "index.html": page.encode()}


def plain_files(listing: Listing, pylocks: Pylocks) -> dict[str, bytes]:
    """The files that are of use even where no index can be served."""
    files = {path: pylock.text for path, pylock in pylocks.items()}
    for index, entries in listing.indexes().items():
        files[f"{index}/constraints.txt"] = constraints(offers_of(listing, index, entries))
        files[f"{index}/wheels/SHA256SUMS"] = "".join(f"{e.sha256}  {e.file}\n" for e in entries)
    return {name: text.encode() for name, text in files.items()}


def markdown(
    listing: Listing,
    pylocks: Pylocks,
    commands: BuildCommands,
    only: str | None = None,
    hf_repository: str | None = None,
) -> str:
    sections = [section for section in _sections(listing, commands) if only in (None, section.name)]
    return _render("page.md", listing, pylocks, sections=sections, hf_repository=hf_repository)


def _sections(listing: Listing, commands: BuildCommands) -> list[Section]:
    return [
        Section(index, platform, list(offers), commands)
        for index, entries in sorted(listing.indexes().items())
        for platform, offers in groupby(offers_of(listing, index, entries), lambda o: o.platform)
    ]


def _choices(sections: list[Section]) -> list[dict[str, object]]:
    """What the page's script picks from. It only joins these words."""
    return [
        {
            "platform": section.platform.label,
            "index": section.name,
            "torch": Version(str(built.torch)).public,
            "cuda": release_of(str(built.cuda)),
            "python": offer.python,
            "driver": section.driver,
            "first": {name: offer.first_command(words) for name, words in INSTALLERS.items()},
            "options": offer.options(section.name),
            "wheels": [
                {
                    "project": entry.project,
                    "version": str(entry.version),
                    "argument": offer.argument(entry),
                    "gpus": {g: _served(s) for g, s in entry.gpus.items() if s.route != "none"}
                    if entry.gpus
                    else None,
                }
                for entry in offer.wheels.values()
                if entry.project != "torch"
            ],
        }
        for section in sections
        for offer in section.offers
        if (built := section.built)
    ]


def _served(served: Served | None) -> str:
    if served is None:
        return "unknown"
    by_ptx = f"PTX, driver {served.driver}+" if served.driver else "PTX"
    word = {"none": "no", "ptx": by_ptx}.get(served.route, "yes")
    return f"{word}, in part" if served.in_part else word


def _as_markdown_text(text: object) -> str:
    return re.sub(r"[\\`*_{}\[\]<>()#|!&~$:@]", r"\\\g<0>", " ".join(str(text).split()))


def _render(template: str, listing: Listing, pylocks: Pylocks, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cuwheels.publish"),
        autoescape=template.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": _as_markdown_text, "served": _served, "link": wheel_link}
    examples = {str(gpu): names for gpu, names in gpu_examples().items()}
    platforms = [platform.label for platform in platforms_in(listing.wheels)]
    shared = {"installers": INSTALLERS, "examples": examples, "platforms": platforms}
    whole = [path for path, pylock in pylocks.items() if pylock.is_whole and listing.url]
    return templates.get_template(template).render(values | shared, listing=listing, whole=whole)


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
    return {
        "filename": entry.file,
        "url": _url(entry),
        "hashes": {"sha256": entry.sha256},
        "core-metadata": {"sha256": entry.metadata_sha256},
        "size": entry.size,
        "upload-time": entry.uploaded,
        "yanked": entry.yanked is not None and (entry.yanked or True),
    } | ({"requires-python": entry.requires_python} if entry.requires_python else {})


def _html(anchors: list[str]) -> str:
    head = f'<meta charset="utf-8"><meta name="pypi:repository-version" content="{API_VERSION}">'
    body = "".join(f"{anchor}<br>\n" for anchor in anchors)
    head += "<title>Wheels</title>"
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{body}</body></html>\n"


def _json(page: Mapping[str, object]) -> str:
    return json.dumps({"meta": {"api-version": API_VERSION}, **page}, indent=1)
