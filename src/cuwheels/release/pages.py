"""Every file of a site, from its listing alone."""

import re
from dataclasses import dataclass

import jinja2
from packaging.version import Version

from cuwheels.release.commands import Offer, constraints, link, offers
from cuwheels.release.listing import Entry, Listing, Served
from cuwheels.release.simple import simple_pages
from cuwheels.spec.facts import gpu_examples, minimum_driver, release_of

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}


@dataclass(frozen=True)
class Section:
    """One index, as people see it: only the wheels that an installer would take."""

    name: str
    offers: list[Offer]

    @property
    def wheels(self) -> list[Entry]:
        current = {entry.file: entry for offer in self.offers for entry in offer.wheels.values()}
        return [current[file] for file in sorted(current)]

    @property
    def built(self) -> Entry | None:
        return next((entry for entry in self.wheels if entry.torch), None)

    @property
    def driver(self) -> int | None:
        usual = minimum_driver(self.built.cuda) if self.built and self.built.cuda else None
        own = (s.driver for entry in self.wheels for s in entry.gpus.values() if s.route != "ptx")
        return max(filter(None, [usual, *own])) if usual else None

    @property
    def gpus(self) -> list[str]:
        return sorted({gpu for entry in self.wheels for gpu in entry.gpus}, key=Version)

    def pythons_of(self, entry: Entry) -> str:
        return ", ".join(o.python for o in self.offers if o.wheels.get(entry.project) == entry)


def site_files(listing: Listing) -> dict[str, bytes]:
    files = plain_files(listing)
    for index, entries in listing.indexes().items():
        files |= {f"{index}/{n}": text.encode() for n, text in simple_pages(entries).items()}
    sections = _sections(listing)
    page = _render("page.html", listing=listing, sections=sections, choices=_choices(sections))
    return files | {"README.md": markdown(listing).encode(), "index.html": page.encode()}


def plain_files(listing: Listing) -> dict[str, bytes]:
    """Those that are of use wherever the wheels are."""
    files = {}
    for index, entries in listing.indexes().items():
        files[f"{index}/constraints.txt"] = constraints(offers(listing, index, entries))
        files[f"{index}/wheels/SHA256SUMS"] = "".join(f"{e.sha256}  {e.file}\n" for e in entries)
    return {name: text.encode() for name, text in files.items()}


def markdown(listing: Listing, only: str | None = None, hf_repository: str | None = None) -> str:
    sections = [section for section in _sections(listing) if only in (None, section.name)]
    return _render("page.md", listing=listing, sections=sections, hf_repository=hf_repository)


def _sections(listing: Listing) -> list[Section]:
    found = (Section(n, offers(listing, n, entries)) for n, entries in listing.indexes().items())
    return sorted((section for section in found if section.offers), key=lambda s: s.name)


def _choices(sections: list[Section]) -> list[dict[str, object]]:
    """What the page's script picks from. It only joins these words."""
    return [
        {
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


def _render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cuwheels.release"),
        autoescape=template.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": _as_markdown_text, "served": _served, "link": link}
    examples = {str(gpu): names for gpu, names in gpu_examples().items()}
    return templates.get_template(template).render(values, installers=INSTALLERS, examples=examples)
