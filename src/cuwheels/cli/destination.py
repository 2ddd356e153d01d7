"""The options that say where a release goes, and telling what happened."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli.output import show, show_json
from cuwheels.errors import BadInput
from cuwheels.pipeline.candidates import Known
from cuwheels.pipeline.publishing import Destination
from cuwheels.release.commands import link
from cuwheels.release.listing import Entry, Listing
from cuwheels.release.targets import open_target
from cuwheels.release.targets.site import SiteTarget
from cuwheels.release.uploading import published
from cuwheels.spec.catalog import load_recipe, load_stack
from cuwheels.stores import Folder, open_store

ToOption = Annotated[
    str,
    Parameter(
        help="A folder, s3://BUCKET/PREFIX, hf://OWNER/NAME or github://OWNER/NAME.",
        env_var="CUWHEELS_PUBLISH_TO",
    ),
]
SiteOption = Annotated[
    str | None, Parameter(help="A folder or bucket for the pages of an hf:// or github:// target.")
]
DryRunOption = Annotated[bool, Parameter(help="Check everything, and write nothing.")]
PartialOption = Annotated[
    bool, Parameter(help="Take a wheel that serves fewer GPUs than its stack and recipe promise.")
]
HostOption = Annotated[bool, Parameter(help="Take a wheel that the host runner built.")]
UntestedOption = Annotated[bool, Parameter(help="Take a wheel whose smoke test could not be run.")]
StacksOption = Annotated[
    tuple[str, ...], Parameter(help="The file of a stack that does not ship with cuwheels.")
]


@Parameter(name="*")
@dataclass(frozen=True)
class Pages:
    url: Annotated[str | None, Parameter(help="Where users reach the pages. It is remembered.")] = (
        None
    )
    yank: Annotated[
        tuple[str, ...],
        Parameter(help="The file name of a wheel that installers should pass over."),
    ] = ()
    reason: Annotated[str, Parameter(help="Why it is yanked.")] = ""
    unyank: Annotated[tuple[str, ...], Parameter(help="Undo --yank.")] = ()

    def destination(self, to: str, site: str | None = None, dry_run: bool = False) -> Destination:
        target, url = open_target(to), self.url
        if site and isinstance(target, SiteTarget):
            raise BadInput(f"{to} holds its own pages.", "Leave out --site.")
        pages = SiteTarget(site, open_store(site)) if site else None
        holder = pages or target
        if isinstance(holder, SiteTarget) and not (url or published(target).url):
            if not isinstance(holder.store, Folder) or pages:
                raise BadInput("The install commands need the pages' address.", "Pass --url.")
            url = holder.store.path.as_uri()
        yanks: dict[str, str | None] = {Path(name).name: self.reason for name in self.yank}
        yanks |= {Path(name).name: None for name in self.unyank}
        return Destination(target, pages, url, yanks, dry_run)


AS_THEY_ARE = Pages()


def known_files(recipes: tuple[str, ...], stacks: tuple[str, ...]) -> Known:
    return Known(list(map(load_recipe, recipes)), list(map(load_stack, stacks)))


def show_published(listing: Listing, new: list[Entry], dry_run: bool, json: bool) -> None:
    links = [link(entry, listing) for entry in new]
    if json:
        summary = {"url": listing.url, "wheels": len(listing.wheels), "new": links}
        show_json({"ok": True, "dry_run": dry_run, **summary})
        return
    added = f"{len(new)} would be added" if dry_run else f"{len(new)} of them new"
    show("\n".join([*links, f"Wheels in the index: {len(listing.wheels)}, {added}."]))
