"""The commands that publish: `index`, `publish`, `release`, `preflight` and `pages`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter
from rich.filesize import decimal

from cuwheels.builder import stopping_within
from cuwheels.catalog import load_stack
from cuwheels.cli import options
from cuwheels.cli.build_flags import DEFAULT_BUILD_FLAGS, DEFAULT_PLAN_FLAGS, BuildFlags, PlanFlags
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_json
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.planner import Request
from cuwheels.publish.backends import open_backend
from cuwheels.publish.entries import GivenFiles
from cuwheels.publish.gpu_results import read_gpu_runs
from cuwheels.publish.offers import wheel_link
from cuwheels.publish.preflight import plan_release
from cuwheels.publish.release import (
    Destination,
    Published,
    PublishRules,
    open_destination,
    publish_wheels,
    release_wheels,
    render_pages,
)
from cuwheels.publish.results import ResultCounts
from cuwheels.source_tree.repository import find_recipe
from cuwheels.wheel.dist import wheels_in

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
    bool, Parameter(help="Take a wheel that serves fewer GPUs than its stack and recipe promise.")
]
HostOption = Annotated[bool, Parameter(help="Take a wheel that the host runner built.")]
UntestedOption = Annotated[bool, Parameter(help="Take a wheel whose smoke test could not be run.")]
StacksOption = Annotated[
    tuple[str, ...], Parameter(help="The file of a stack that does not ship with cuwheels.")
]


@Parameter(name="*", group=Group("The pages", sort_key=3))
@dataclass(frozen=True)
class PageFlags:
    url: Annotated[str | None, Parameter(help="Where users reach the pages. It is remembered.")] = (
        None
    )
    yank: Annotated[
        tuple[str, ...],
        Parameter(help="The file name of a wheel that installers should pass over."),
    ] = ()
    reason: Annotated[str, Parameter(help="Why it is yanked.")] = ""
    unyank: Annotated[tuple[str, ...], Parameter(help="Undo --yank.")] = ()
    gpu_result: Annotated[
        tuple[Path, ...], Parameter(help="The result.json of a GPU kit, for the page to show.")
    ] = ()

    def destination(self, to: str, site: str | None = None, dry_run: bool = False) -> Destination:
        yanks: dict[str, str | None] = {Path(name).name: self.reason for name in self.yank}
        yanks |= {Path(name).name: None for name in self.unyank}
        where, runs = open_destination(to, site, self.url), read_gpu_runs(self.gpu_result)
        return replace(where, yanks=yanks, dry_run=dry_run, gpu_runs=runs)


DEFAULT_PAGE_FLAGS = PageFlags()


def index(
    directory: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The site to write, or to add to.")],
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    recipe: options.RecipesOption = (),
    stack: StacksOption = (),
    json: options.JsonOption = False,
) -> None:
    """Write a static index for pip and uv, and a page for people. Nothing is verified.

    Example: `cuwheels index dist --out site --url https://example.org/wheels`
    """
    wheels, given = wheels_in(directory), _given_files(recipe, stack)
    to = pages.destination(str(out.absolute()))
    with Display() as display:
        result = publish_wheels(wheels, directory, to, given, None, Context(events=display))
    _show_published(result, to, json)


def publish(
    directory: Annotated[Path, Parameter(help="The wheels, such as dist.")],
    /,
    *,
    to: ToOption,
    site: SiteOption = None,
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    compile_results: ResultsOption = False,
    dry_run: DryRunOption = False,
    allow_partial: PartialOption = False,
    allow_host: HostOption = False,
    allow_untested: UntestedOption = False,
    recipe: options.RecipesOption = (),
    stack: StacksOption = (),
    runner: options.RunnerOption = "auto",
    json: options.JsonOption = False,
) -> None:
    """Verify the wheels that are not yet published, upload them, and update the index.

    Example: `cuwheels publish dist --to hf://me/wheels --site site --url https://me.example.org`
    """
    wheels, given = wheels_in(directory), _given_files(recipe, stack)
    where = replace(pages.destination(to, site, dry_run), takes_results=compile_results)
    rules = PublishRules(runner, allow_partial, allow_host, allow_untested)
    with Display() as display:
        result = publish_wheels(wheels, directory, where, given, rules, Context(events=display))
    _show_published(result, where, json)


def release(
    *recipes: options.RecipesArgument,
    to: ToOption,
    what: PlanFlags = DEFAULT_PLAN_FLAGS,
    how: BuildFlags = DEFAULT_BUILD_FLAGS,
    site: SiteOption = None,
    pages: PageFlags = DEFAULT_PAGE_FLAGS,
    compile_results: ResultsOption = False,
    dry_run: DryRunOption = False,
    allow_partial: PartialOption = False,
    allow_host: HostOption = False,
    allow_untested: UntestedOption = False,
    json: options.JsonOption = False,
) -> None:
    """Build what is not yet published, verify it together, and publish it.

    With no recipe named, it takes all that suit the stack. TORCH_CUDA_ARCH_LIST is ignored.

    Example: `cuwheels release xformers causal-conv1d --python 3.12,3.13 --to site`
    """
    request = _release_request(what, recipes)
    rules = PublishRules(how.runner, allow_partial, allow_host, allow_untested)
    with stopping_within(how.time_limit), Display() as display:
        where = replace(pages.destination(to, site, dry_run), takes_results=compile_results)
        result = release_wheels(
            request, how.build_options(request), where, rules, how.context(display)
        )
    _show_published(result, where, json)


def preflight(
    *recipes: options.RecipesArgument,
    to: ToOption,
    what: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    shard_hours: options.ShardHoursOption = 3,
    json: options.JsonOption = False,
) -> None:
    """Check that a release in CI can finish, and list the jobs that build what is missing.

    In GitHub Actions it also checks the repository's settings.

    Example: `cuwheels preflight xformers --python 3.12,3.13 --to github://me/wheels`
    """
    if bool(recipes) == every_recipe:
        raise BadInput("What should be released?", "Either name recipes, or pass --all.")
    request = _release_request(what, recipes)
    with Display() as display:
        run = plan_release(request, open_backend(to), shard_hours, Context(events=display))
    if json:
        show_json(asdict(run))
        return
    for job in (*run.torch["wheels"], *run.packages["wheels"]):
        show(f"To build: {job['recipe']} on {job['stack']}, for Python {job['python']}")
    show(f"The release to {to} can go ahead." if run.publish else "There is nothing to build.")


def pages(
    source: Annotated[str, Parameter(help="hf://OWNER/NAME or github://OWNER/NAME.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The site to write.")],
    url: Annotated[str, Parameter(help="Where users reach the pages.")],
) -> None:
    """Write the pages again for what is published on Hugging Face or GitHub.

    Example: `cuwheels pages github://me/wheels --out site --url https://me.github.io/wheels`
    """
    listing = render_pages(open_backend(source), open_destination(str(out.absolute()), None, url))
    show(f"Wheels in the index: {len(listing.wheels)}.")


def _release_request(what: PlanFlags, recipes: tuple[str, ...]) -> Request:
    if what.env or what.source:
        raise BadInput("A release is built from pins alone.", "Leave out --env and --source.")
    return what.request(recipes, reads_variable=False)


def _given_files(recipes: tuple[str, ...], stacks: tuple[str, ...]) -> GivenFiles:
    return GivenFiles(
        [find_recipe(name, Context()) for name in recipes], list(map(load_stack, stacks))
    )


def _show_published(published: Published, to: Destination, json: bool) -> None:
    listing, new, results = published
    links = [wheel_link(entry, listing) for entry in new]
    if json:
        summary = {"url": listing.url, "wheels": len(listing.wheels), "new": links}
        counts = asdict(results) if results else None
        show_json({"ok": True, "dry_run": to.dry_run, **summary, "compile_results": counts})
        return
    added = f"{len(new)} would be added" if to.dry_run else f"{len(new)} of them new"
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
