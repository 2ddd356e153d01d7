"""Which wheels of a folder are not yet in a listing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cuwheels.binary.wheel import open_wheel
from cuwheels.cache import Cache
from cuwheels.errors import BadInput, CheckFailed
from cuwheels.pipeline.replan import as_claimed, plan_for, read_origin, recipe_for, stack_for
from cuwheels.plan import Plan
from cuwheels.release import local
from cuwheels.release.describing import describe
from cuwheels.release.listing import Entry, Listing
from cuwheels.release.uploading import NEW_NUMBER
from cuwheels.spec.catalog import RecipeFile, StackFile


@dataclass(frozen=True)
class Candidate:
    path: Path
    entry: Entry
    is_new: bool
    plan: Plan | None = None


@dataclass(frozen=True)
class Known:
    """Recipes and stacks that the user gave as files."""

    recipes: Sequence[RecipeFile] = ()
    stacks: Sequence[StackFile] = ()

    def stack(self, name: str) -> str | None:
        return next((str(each.path) for each in self.stacks if each.name == name), None)


def candidates(
    wheels: list[Path], folder: Path, listing: Listing, known: Known, cache: Cache
) -> list[Candidate]:
    listed = defaultdict(list)
    for entry in listing.wheels:
        listed[entry.file, entry.sha256].append(entry)
    found = []
    for path, digest in local.digests(wheels, folder, cache).items():
        # A wheel with a record has one place. A pure one may be new to another index.
        if own := next((entry for entry in listed[path.name, digest] if entry.torch), None):
            found.append(Candidate(path, own, is_new=False))
            continue
        plan = _plan(path, known)
        stack = re.sub(r"[^\w.+-]|^[.+-]", "_", path.parent.name, flags=re.ASCII)
        entry = next(iter(listed[path.name, digest]), None) or describe(path, digest, stack, plan)
        found.append(
            Candidate(path, entry if entry.torch else _at(entry, stack, stack), True, plan)
        )
    return _without_conflicts([c for each in found for c in _placed(each, found)], listing)


def _plan(path: Path, known: Known) -> Plan | None:
    origin = read_origin(path)
    with suppress(BadInput):  # an index needs neither the recipe nor the stack
        if record := origin.record:
            stack_file = stack_for(origin, known.stack(record.stack))
            recipe_file = recipe_for(origin, known.recipes)
            return plan_for(origin, stack_file, record.python, recipe_file, as_claimed(origin))
    return None


def _placed(candidate: Candidate, everything: list[Candidate]) -> list[Candidate]:
    """A wheel with no record goes with those in its folder that require it."""
    if candidate.entry.torch:
        return [candidate]
    places = {
        (other.entry.index, other.entry.stack)
        for other in everything
        if other.entry.torch and other.is_new and other.path.parent == candidate.path.parent
        if candidate.entry.project in _required(other.path)
    }
    return [replace(candidate, entry=_at(candidate.entry, *place)) for place in sorted(places)] or (
        [candidate]
    )


def _at(entry: Entry, index: str, stack: str) -> Entry:
    return entry.model_copy(update={"index": index, "stack": stack, "url": None})


def _required(path: Path) -> set[str]:
    with open_wheel(path) as wheel, suppress(ValueError, RecursionError):
        texts = wheel.headers("METADATA").get_all("Requires-Dist", [])
        return {canonicalize_name(Requirement(text).name) for text in texts}
    return set()


def _without_conflicts(found: list[Candidate], listing: Listing) -> list[Candidate]:
    digests, kept = {entry.path: entry.sha256 for entry in listing.wheels}, []
    for candidate in found:
        entry = candidate.entry
        if digests.get(entry.path, entry.sha256) != entry.sha256:
            raise CheckFailed(f"The index has other bytes as {entry.path}.", NEW_NUMBER)
        kept.append(replace(candidate, is_new=entry.path not in digests))
        digests[entry.path] = entry.sha256
    return kept
