"""From a folder of wheels to a target: checks first, then the wheels, and the index last."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding, fail_on_errors
from cuwheels.errors import BadInput, CheckFailed
from cuwheels.events import Events
from cuwheels.pipeline.candidates import Candidate, Known, candidates
from cuwheels.pipeline.report import runner_of
from cuwheels.pipeline.verifying import verify
from cuwheels.plan import make_plan
from cuwheels.release import uploading
from cuwheels.release.listing import Entry, Listing
from cuwheels.release.targets import Target
from cuwheels.run.runner import RunnerName
from cuwheels.spec.document import validate
from cuwheels.verify.tags import suits_python


@dataclass(frozen=True)
class Destination:
    target: Target
    site: Target | None = None
    """Where the pages go, if the target serves none."""
    url: str | None = None
    yanks: dict[str, str | None] = field(default_factory=dict)
    dry_run: bool = False


@dataclass(frozen=True)
class Checks:
    runner: RunnerName = "auto"
    allow_partial: bool = False
    allow_host: bool = False
    allow_untested: bool = False


def publish(
    wheels: list[Path],
    folder: Path,
    to: Destination,
    known: Known,
    checks: Checks | None,
    cache: Cache,
    events: Events,
) -> tuple[Listing, list[Entry]]:
    """Return the listing as it now is, and what is new in it."""
    target = to.target
    events.stage(f"read {target.name}")
    listing = uploading.published(target)
    found = candidates(wheels, folder, listing, known, cache)
    with uploading.reaching(target):
        new = [(_located(c.entry, target), c.path) for c in found if c.is_new]
    entries = [entry for entry, _ in new]
    uploading.check_room(target, listing, entries)
    fields = {"url": (to.url or listing.url or "").rstrip("/") or None}
    listing = validate("--url", fields | {"wheels": (*listing.wheels, *entries)}, Listing)
    listing = uploading.with_yanks(listing, to.yanks)
    if not listing.wheels:
        raise BadInput(f"{folder} holds no wheel.", "Build some first, or give another folder.")
    missing = uploading.missing_files(target, entries)
    if checks:
        findings = [
            f for candidate in found if candidate.is_new for f in _refusals(candidate, checks)
        ]
        fail_on_errors(findings, "Nothing was published.")
        _verify(found, known, checks, cache, events)
    if not to.dry_run:
        uploading.upload(target, new, missing, events)
        events.stage("write the index")
        for place in filter(None, [target, to.site]):
            with uploading.reaching(place):
                place.write_index(listing)
    return listing, entries


def _located(entry: Entry, target: Target) -> Entry:
    return entry.model_copy(update={"url": target.url(entry.path)})


def _refusals(candidate: Candidate, checks: Checks) -> Iterator[Finding]:
    entry, plan = candidate.entry, candidate.plan
    if runner_of(candidate.path) == "host" and not checks.allow_host:
        message = f"{entry.file} was built with no isolation, so it may not be reproducible."
        yield Finding("not-isolated", message, "Use another --runner, or pass --allow-host.")
    if plan and entry.gpus and not checks.allow_partial:
        promised = make_plan(plan.recipe_file, plan.stack_file, None, plan.python, plan.source)
        gpus = [str(gpu.gpu) for gpu, target in promised.served_by.items() if target]
        if lacking := [gpu for gpu in gpus if entry.gpus[gpu].route == "none"]:
            message = f"{entry.file} lacks {' '.join(lacking)}, which its stack promises."
            yield Finding("no-kernel-image", message, "Leave out --archs, or pass --allow-partial.")
    if entry.torch and not plan:
        message = f"The recipe or stack of {entry.file} is not known here."
        yield Finding("metadata", message, "Pass their files as --recipe and --stack.")


def _verify(
    found: list[Candidate], known: Known, checks: Checks, cache: Cache, events: Events
) -> None:
    for python, together in _sets(found):
        stack = together[0].entry.stack
        paths = [candidate.path for candidate in together]
        where = known.stack(stack) or stack
        verdict = verify(paths, where, python, known.recipes, checks.runner, cache, events)
        findings = verdict.findings
        fail_on_errors(findings, "Nothing was published.")
        # A pure wheel with no record only comes along because one of ours requires it.
        ours = {c.entry.project for c in together if c.is_new and (c.entry.torch or c.entry.glibc)}
        untested = [c for c in verdict.checks if (c.name, c.status) == ("smoke test", "unknown")]
        if (names := [c.wheel for c in untested if c.wheel in ours]) and not checks.allow_untested:
            reasons = [finding.message for finding in verdict.findings_of("smoke test")]
            raise CheckFailed(
                f"[smoke-test] {', '.join(names)} was never imported. {' '.join(reasons)}",
                "Publish where it can be, or pass --allow-untested.\nNothing was published.",
            )
        for finding in findings:
            events.note(f"{finding.severity} [{finding.code}] {finding.message}")


def _sets(found: list[Candidate]) -> Iterator[tuple[str | None, list[Candidate]]]:
    """Every new wheel, with the newest of each other package that a user would get beside it."""
    for index in sorted({c.entry.index for c in found if c.is_new}):
        own = [c for c in found if c.entry.index == index]
        left = [candidate for candidate in own if candidate.is_new]
        for python in sorted({c.entry.python for c in own if c.entry.python}):
            ordered = sorted(own, key=lambda candidate: candidate.entry.version)
            newest = {c.entry.project: c for c in ordered if suits_python(c.entry.tags, python)}
            if any(candidate.is_new for candidate in newest.values()):
                yield python, list(newest.values())
            left = [candidate for candidate in left if candidate not in newest.values()]
        yield from ((candidate.entry.python, [candidate]) for candidate in left)
