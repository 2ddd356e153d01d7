"""Finding a commit or a hash for each source that a recipe leaves open, and locking it."""

import re
from pathlib import Path

from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.fetch.sources import download_archive, fetch_source, named_ref, store_ref
from cuwheels.model.sources import MAIN_SOURCE, ExtraSource, Pin, ResolvedRef, SourceLock
from cuwheels.plan.lock_store import source_lock_of, write_lock
from cuwheels.plan.plan import Plan
from cuwheels.plan.text_files import load_toml
from cuwheels.util import json_digest


def unpinned_sources(plan: Plan, ctx: Context) -> list[str]:
    """Name the sources that have no commit or hash yet, which a build would take on trust."""
    lock = _read_source_lock(source_lock_path(plan, ctx))
    resolved = lock.resolved(plan.pin, plan.recipe.source)
    by_commit = {source.name for source in plan.recipe.source if source.names_a_commit}
    names = [name for name, found in resolved.items() if found is None and name not in by_commit]
    return [plan.name if name == MAIN_SOURCE else name for name in names]


def refuse_unpinned(plan: Plan, ctx: Context) -> None:
    unpinned = unpinned_sources(plan, ctx)
    if unpinned:
        raise BadInput(
            f"{plan.name} has sources with no commit or hash yet: {', '.join(unpinned)}.",
            f"Run `cuwheels lock {plan.name}` where they can be reached, and keep what it writes.",
        )


def resolve_sources(plan: Plan, ctx: Context) -> tuple[Pin, dict[str, ResolvedRef]]:
    """Find a commit or hash for every source. What the lock lacks is added to it."""
    path = source_lock_path(plan, ctx)
    pin = plan.pin
    known = _read_source_lock(path).resolved(pin, plan.recipe.source)

    def start(source: str) -> None:
        ctx.require_network(f"The pin of {source}")
        ctx.events.note(f"Pinning {source}: {path}")

    def keep(name: str, resolved: ResolvedRef) -> None:
        pins = _read_source_lock(source_lock_path(plan, ctx)).pins
        entries = pins.get(plan.pin.identity, {}) | {name: resolved}
        write_lock(path, SourceLock(pins=pins | {plan.pin.identity: entries}))

    if MAIN_SOURCE in known:
        main = known[MAIN_SOURCE]
        if main is None:
            start(f"{plan.name} {pin.tag}")
            main = store_ref(str(pin.git), f"refs/tags/{pin.tag}", pin.tag, ctx)
            keep(MAIN_SOURCE, main)
        pin = pin.model_copy(update={"commit": main.commit})
    extras = {}
    for source in plan.recipe.source:
        resolved = known[source.name]
        if resolved is None:
            start(f"{plan.name}'s {source.name}")
            resolved = _resolve_ref(source, plan.recipe.project, pin, ctx)
            keep(source.name, resolved)
        if resolved.is_present:
            extras[source.name] = resolved
    return pin, extras


def source_lock_path(plan: Plan, ctx: Context) -> Path:
    """The recipe's source lock, or one in the cache for a source from --ref or --source."""
    if plan.is_pinned:
        return source_lock_of(plan.recipe_file)
    return ctx.cache.directory("refs") / f"{json_digest([plan.name, plan.pin.identity])}.lock"


def _resolve_ref(source: ExtraSource, project: str, pin: Pin, ctx: Context) -> ResolvedRef:
    if source.ref_file:
        ref = named_ref(source, fetch_source(project, pin, ctx))
    else:
        ref = source.ref
    if ref is None and source.optional:
        return ResolvedRef()
    if ref is None or (source.ref_file and not re.fullmatch(r"\w[\w./+-]*", ref)):
        raise BadInput(
            f"{source.ref_file} of {project} {pin.version} names no ref for {source.name}.",
            "Correct that source's ref-file and ref-pattern in the recipe.",
        )
    if source.git:
        return store_ref(source.git, ref, None, ctx)
    return ResolvedRef(ref=ref, sha256=download_archive(source, ref, source.sha256, ctx))


def _read_source_lock(path: Path) -> SourceLock:
    if path.exists():
        return load_toml(path, SourceLock)
    return SourceLock()
