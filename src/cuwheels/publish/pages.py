"""The files of a site, made from its listing, its pylock files and its build commands alone."""

import re
from dataclasses import dataclass
from itertools import groupby

import jinja2
from packaging.version import Version

from cuwheels.model.facts import gpu_examples, minimum_driver, release_of
from cuwheels.model.listing import FOREIGN_SOURCE, IndexEntry, Listing, Served, platforms_in
from cuwheels.model.platforms import Platform
from cuwheels.publish.offers import Offer, constraints, offers_of, wheel_link
from cuwheels.publish.pylock import Pylocks
from cuwheels.publish.simple_index import simple_pages

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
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
        usual = None
        if self.built and self.built.cuda:
            usual = minimum_driver(self.built.cuda)
        needed = (
            s.driver for entry in self.wheels for s in entry.gpus.values() if s.route != "ptx"
        )
        return max(filter(None, [usual, *needed])) if usual else None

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
    values = {"sections": sections, "choices": _choices(sections), "yanked": _yanked(listing, None)}
    page = _render("page.html", listing, pylocks, **values)
    readme = markdown(listing, pylocks, commands)
    return files | {"README.md": readme.encode(), "index.html": page.encode()}


def plain_files(listing: Listing, pylocks: Pylocks) -> dict[str, bytes]:
    """The files that are of use even where no index can be served."""
    files = {path: pylock.text for path, pylock in pylocks.items()}
    for index, entries in listing.indexes().items():
        files[f"{index}/constraints.txt"] = constraints(listing, index, entries)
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
    values = {"sections": sections, "yanked": _yanked(listing, only)}
    return _render("page.md", listing, pylocks, hf_repository=hf_repository, **values)


def _yanked(listing: Listing, only: str | None) -> list[IndexEntry]:
    return [e for e in listing.wheels if e.yanked is not None and only in (None, e.index)]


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
                _wheel_choice(entry, offer)
                for entry in offer.wheels.values()
                if entry.project != "torch"
            ],
        }
        for section in sections
        for offer in section.offers
        if (built := section.built)
    ]


def _wheel_choice(entry: IndexEntry, offer: Offer) -> dict[str, object]:
    gpus = {gpu: _served(served) for gpu, served in entry.gpus.items() if served.route != "none"}
    return {
        "project": entry.project,
        "version": str(entry.version),
        "argument": offer.argument(entry),
        "gpus": gpus if entry.gpus else None,
    }


def _served(served: Served | None) -> str:
    if served is None:
        return "unknown"
    by_ptx = "PTX"
    if served.driver:
        by_ptx = f"PTX, driver {served.driver}+"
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
    has_foreign = any(entry.source == FOREIGN_SOURCE for entry in listing.wheels)
    shared = {
        "has_foreign": has_foreign,
        "installers": INSTALLERS,
        "examples": examples,
        "platforms": platforms,
    }
    whole = [path for path, pylock in pylocks.items() if pylock.is_whole and listing.url]
    return templates.get_template(template).render(values | shared, listing=listing, whole=whole)
