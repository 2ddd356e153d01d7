"""Finding the commits and hashes that a recipe leaves open, once, and keeping them."""

import re
from dataclasses import replace
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.events import Events
from cuwheels.files import json_digest
from cuwheels.inputs.download import download_url
from cuwheels.inputs.source import fetch_source, read_member, store_ref, url_of
from cuwheels.plan import Plan
from cuwheels.spec.document import save_lock
from cuwheels.spec.pins import ExtraSource, Fixed, Pin
from cuwheels.spec.source_lock import MAIN, SourceLock, load_source_lock


def unpinned_sources(plan: Plan, cache: Cache) -> list[str]:
    """What a build would have to take on trust."""
    fixed = load_source_lock(_lock_path(plan, cache)).fixed(plan.pin, plan.recipe.source)
    return [plan.name if name == MAIN else name for name, found in fixed.items() if found is None]


def refuse_unpinned(plan: Plan, cache: Cache) -> None:
    if unpinned := unpinned_sources(plan, cache):
        raise BadInput(
            f"{plan.name} has sources with no commit or hash yet: {', '.join(unpinned)}.",
            f"Run `cuwheels lock {plan.name}` where they can be reached, and keep what it writes.",
        )


def with_fixed_sources(plan: Plan, cache: Cache, events: Events) -> Plan:
    """The plan with a commit or hash for every source. What the lock lacks is added to it."""
    path, pin = _lock_path(plan, cache), plan.pin
    known = load_source_lock(path).fixed(pin, plan.recipe.source)

    def start(what: str) -> None:
        cache.require_network(f"The pin of {what}")
        events.note(f"Pinning {what}: {path}")

    def keep(name: str, fixed: Fixed) -> Fixed:
        pins = load_source_lock(_lock_path(plan, cache)).pins
        entries = pins.get(plan.pin.identity, {}) | {name: fixed}
        fix = "Copy the recipe to a folder of your own, and pass its path."
        save_lock(path, SourceLock(pins=pins | {plan.pin.identity: entries}), fix)
        return fixed

    if MAIN in known:
        if (main := known[MAIN]) is None:
            start(f"{plan.name} {pin.tag}")
            main = keep(MAIN, store_ref(str(pin.git), f"refs/tags/{pin.tag}", pin.tag, cache))
        pin = pin.model_copy(update={"commit": main.commit})
    extras = {}
    for source in plan.recipe.source:
        if (fixed := known[source.name]) is None:
            start(f"{plan.name}'s {source.name}")
            fixed = keep(source.name, _resolve(source, plan.recipe.project, pin, cache))
        if fixed.is_present:
            extras[source.name] = fixed
    return replace(plan, source=replace(plan.source, pin=pin, extras=extras))


def _lock_path(plan: Plan, cache: Cache) -> Path:
    """What belongs to a passing --ref or --source stays out of the recipe's own lock."""
    if plan.pin in plan.recipe.pin:
        return plan.recipe_file.source_lock
    return cache.folder("refs") / f"{json_digest([plan.name, plan.pin.identity])}.lock"


def _resolve(source: ExtraSource, project: str, pin: Pin, cache: Cache) -> Fixed:
    ref = source.ref
    if source.ref_file and source.ref_pattern:
        text = read_member(fetch_source(project, pin, cache), source.ref_file)
        match = re.search(source.ref_pattern, text, re.MULTILINE)
        if not match and source.optional:
            return Fixed()
        if not match or not re.fullmatch(r"\w[\w./+-]*", match[1] or ""):
            raise BadInput(
                f"{source.ref_file} of {project} {pin.version} names no ref for {source.name}.",
                "Correct that source's ref-file and ref-pattern in the recipe.",
            )
        ref = match[1]
    if source.git:
        return store_ref(source.git, ref, None, cache)
    return Fixed(ref=ref, sha256=download_url(url_of(source, ref), source.sha256, cache))
