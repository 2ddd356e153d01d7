"""From wheels to a published index: the checks first, then the wheels, and the index last."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cuwheels.build.batch import build_batch, wheels_of
from cuwheels.build.dist import wheels_in
from cuwheels.build.options import BuildOptions
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch.stores import DirectoryStore, open_store
from cuwheels.model.base import validate
from cuwheels.model.listing import GpuRun, IndexEntry, Listing
from cuwheels.plan.planner import Request, plan_release
from cuwheels.plan.source_lock import refuse_unpinned
from cuwheels.publish.backends import Backend, SiteBackend, open_backend
from cuwheels.publish.ci.jobs import unpublished
from cuwheels.publish.dependencies import DependencyResolver
from cuwheels.publish.entries import Candidate, GivenFiles, find_candidates
from cuwheels.publish.gpu_results import WheelResult, with_gpu_runs
from cuwheels.publish.offers import insecure_host
from cuwheels.publish.pylock import make_pylocks
from cuwheels.publish.results import ResultCounts, add_results, build_commands, results_of
from cuwheels.publish.rules import PublishRules, check_publishable
from cuwheels.publish.upload import (
    check_capacity,
    check_writable,
    missing_files,
    reaching,
    read_published,
    upload_wheels,
    with_yanks,
)


@dataclass(frozen=True)
class Destination:
    backend: Backend
    site: Backend | None = None
    """Where the pages go, if the backend serves none."""
    url: str | None = None
    yanks: dict[str, str | None] = field(default_factory=dict)
    dry_run: bool = False
    takes_results: bool = False
    """Whether the wheels' compile results are published too."""
    gpu_runs: Sequence[tuple[WheelResult, GpuRun]] = ()


class Published(NamedTuple):
    listing: Listing
    """As it now is."""
    new: list[IndexEntry]
    results: ResultCounts | None


def open_destination(to: str, site: str | None, url: str | None) -> Destination:
    backend = open_backend(to)
    if site and isinstance(backend, SiteBackend):
        raise BadInput(f"{to} holds its own pages.", "Leave out --site.")
    pages = SiteBackend(site, open_store(site)) if site else None
    holder = pages or backend
    if isinstance(holder, SiteBackend) and not (url or read_published(backend).url):
        if not isinstance(holder.store, DirectoryStore) or pages:
            raise BadInput("The install commands need the pages' address.", "Pass --url.")
        url = holder.store.path.as_uri()
    return Destination(backend, pages, url)


def release_wheels(
    request: Request, options: BuildOptions, to: Destination, rules: PublishRules, ctx: Context
) -> Published:
    """Build what `to` lacks, and publish it. With no recipe named, take all that suit the stack."""
    if request.archs and not rules.allow_partial:
        raise BadInput(
            "A release serves its stack's GPUs.", "Drop --archs, or add --allow-partial."
        )
    plans = plan_release(request, ctx)
    missing = unpublished(plans, read_published(to.backend))
    for plan in missing:
        refuse_unpinned(plan, ctx)
    if missing and not to.dry_run:
        for place in filter(None, [to.backend, to.site]):
            check_writable(place, ctx.events)
    options = replace(options, reproducible_only=not rules.allow_host)
    built = {wheel.absolute() for wheel in wheels_of(build_batch(missing, options, ctx))}
    # Whatever else lies beside them is no part of this release, but for its stack's torch.
    beside = {wheel for place in {wheel.parent for wheel in built} for wheel in wheels_in(place)}
    wheels = sorted(built | {wheel for wheel in beside if wheel.name.startswith("torch-")})
    given = GivenFiles([plan.recipe_file for plan in plans], [plan.stack_file for plan in plans])
    return publish_wheels(wheels, options.out, to, given, rules, ctx)


def publish_wheels(
    wheels: list[Path],
    directory: Path,
    to: Destination,
    given: GivenFiles,
    rules: PublishRules | None,
    ctx: Context,
) -> Published:
    backend = to.backend
    ctx.events.stage(f"read {backend.name}")
    listing = read_published(backend)
    found = find_candidates(wheels, directory, listing, given, ctx.cache)
    with reaching(backend):
        new = [(_located(c.entry, backend), c.path) for c in found if c.is_new]
    entries = [entry for entry, _ in new]
    check_capacity(backend, listing, entries)
    listing = _with_changes(listing, entries, to)
    if not listing.wheels:
        raise BadInput(
            f"{directory} holds no wheel.", "Build some first, or give another directory."
        )
    missing_files(backend, entries)  # other bytes are refused before minutes of verifying
    if rules:
        check_publishable(found, given, rules, ctx)
    if to.dry_run:
        return Published(listing, entries, _publish_results(found, to, ctx))
    with reaching(backend), backend.writing():
        upload_wheels(backend, new, missing_files(backend, entries), ctx.events)
        # Before the listing, since `release` does not come back to a wheel that is listed.
        results = _publish_results(found, to, ctx)
        # Another run may have published since the listing was read.
        listing = _with_changes(read_published(backend), entries, to)
        ctx.events.stage("write the index")
        resolve = DependencyResolver(backend, given, ctx) if rules else None
        pylocks = make_pylocks(listing, backend.read, resolve)
        commands = build_commands(backend, listing)
        for place in filter(None, [backend, to.site]):
            with reaching(place):
                place.write_index(listing, pylocks, commands)
    host = insecure_host(listing.url)
    if host:
        ctx.events.warning(f"{host} has no HTTPS, so the page's commands have to trust it.")
    return Published(listing, entries, results)


def render_pages(source: Backend, to: Destination) -> Listing:
    """Write the pages for what `source` holds, and change nothing there."""
    if isinstance(source, SiteBackend):
        raise BadInput(f"{source.name} holds its own pages.", "Serve it, or copy it whole.")
    listing = _with_changes(read_published(source), [], to)
    with reaching(source):
        pylocks = make_pylocks(listing, source.read)
        commands = build_commands(source, listing)
    with reaching(to.backend), to.backend.writing():
        to.backend.write_index(listing, pylocks, commands)
    return listing


def _publish_results(found: list[Candidate], to: Destination, ctx: Context) -> ResultCounts | None:
    if not to.takes_results:
        return None
    ctx.events.stage("pack the compile results")
    with reaching(to.backend):
        return add_results(to.backend, results_of(found, ctx.events), ctx, to.dry_run)


def _with_changes(listing: Listing, new: list[IndexEntry], to: Destination) -> Listing:
    listed = {entry.path for entry in listing.wheels}
    wheels = (*listing.wheels, *(entry for entry in new if entry.path not in listed))
    url = (to.url or listing.url or "").rstrip("/") or None
    listing = validate("--url", {"url": url, "wheels": wheels}, Listing)
    return with_yanks(with_gpu_runs(listing, to.gpu_runs, new), to.yanks)


def _located(entry: IndexEntry, backend: Backend) -> IndexEntry:
    return entry.model_copy(update={"url": backend.url(entry.path)})
