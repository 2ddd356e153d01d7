"""The options and the output that the publishing commands share."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter
from rich.filesize import decimal

from cuwheels.cli.output import show, show_json
from cuwheels.cli.plan_flags import PlanFlags
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.plan.catalog import load_stack
from cuwheels.plan.lookup import find_recipe
from cuwheels.plan.planner import Request
from cuwheels.publish.entries import GivenFiles
from cuwheels.publish.gpu_results import read_gpu_runs
from cuwheels.publish.offers import wheel_link
from cuwheels.publish.release import Destination, Published, open_destination
from cuwheels.publish.results import ResultCounts

ToOption = Annotated[
    str,
    Parameter(
        help="A directory, s3://BUCKET/PREFIX, hf://OWNER/NAME or github://OWNER/NAME.",
        env_var="CUWHEELS_PUBLISH_TO",
    ),
]
SiteOption = Annotated[
    str | None,
    Parameter(help="A directory or bucket for the pages of hf:// or github://."),
]
DryRunOption = Annotated[bool, Parameter(help="Check everything, and write nothing.")]
ResultsOption = Annotated[
    bool, Parameter(help="Also upload the wheels' compile results, for --remote-cache to read.")
]
PartialOption = Annotated[
    bool, Parameter(help="Allow a wheel that serves fewer GPUs than its stack and recipe promise.")
]
HostOption = Annotated[bool, Parameter(help="Allow a wheel that the host runner built.")]
UntestedOption = Annotated[bool, Parameter(help="Allow a wheel whose smoke test could not be run.")]
StacksOption = Annotated[
    tuple[str, ...],
    Parameter(help="A stack's file, or the stack for wheels that someone else built."),
]


@Parameter(name="*", group=Group("The pages", sort_key=4))
@dataclass(frozen=True)
class PageFlags:
    url: Annotated[str | None, Parameter(help="Where users reach the pages. It is remembered.")] = (
        None
    )
    yank: Annotated[
        tuple[str, ...],
        Parameter(help="The file name of a wheel that installers should skip."),
    ] = ()
    reason: Annotated[str, Parameter(help="Why it is yanked.")] = ""
    unyank: Annotated[tuple[str, ...], Parameter(help="Undo --yank.")] = ()
    gpu_result: Annotated[
        tuple[Path, ...], Parameter(help="The result.json of a GPU kit, for the page to show.")
    ] = ()

    def destination(self, to: str, site: str | None = None, dry_run: bool = False) -> Destination:
        yanks: dict[str, str | None] = {Path(name).name: self.reason for name in self.yank}
        yanks |= {Path(name).name: None for name in self.unyank}
        destination = open_destination(to, site, self.url)
        runs = read_gpu_runs(self.gpu_result)
        return replace(destination, yanks=yanks, dry_run=dry_run, gpu_runs=runs)


DEFAULT_PAGE_FLAGS = PageFlags()


def release_request(flags: PlanFlags, recipes: tuple[str, ...]) -> Request:
    if flags.env or flags.source:
        raise BadInput("A release is built from pins alone.", "Leave out --env and --source.")
    return flags.request(recipes, reads_variable=False)


def given_files(recipes: tuple[str, ...], stacks: tuple[str, ...]) -> GivenFiles:
    return GivenFiles(
        [find_recipe(name, Context()) for name in recipes], list(map(load_stack, stacks))
    )


def show_published(published: Published, to: Destination, json: bool) -> None:
    listing, new, results = published
    links = [wheel_link(entry, listing) for entry in new]
    if json:
        summary = {"url": listing.url, "wheels": len(listing.wheels), "new": links}
        counts = asdict(results) if results else None
        show_json({"ok": True, "dry_run": to.dry_run, **summary, "compile_results": counts})
        return
    if to.dry_run:
        added = f"{len(new)} would be added"
    else:
        added = f"{len(new)} of them new"
    if not to.dry_run:
        for name, reason in to.yanks.items():
            show(f"{'Restored' if reason is None else 'Withdrawn'}: {name}")
    show("\n".join([*links, f"Wheels in the index: {len(listing.wheels)}, {added}."]))
    if results:
        show(_results_line(results, to.dry_run))


def _results_line(counts: ResultCounts, dry_run: bool) -> str:
    added = f"{counts.added} {'would be added' if dry_run else 'added'} ({decimal(counts.bytes)})"
    return (
        f"Compile results: {added}, {counts.present} published before, "
        f"{counts.missing} missing from the local cache."
    )
