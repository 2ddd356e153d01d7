"""Reading each wheel of a directory once, for its entry in the listing."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cuwheels.build.dist import wheel_digests
from cuwheels.build.metadata import torch_specifier
from cuwheels.cache import Cache
from cuwheels.errors import BadInput, CheckFailed
from cuwheels.model.arch import Arch
from cuwheels.model.base import as_version, validate
from cuwheels.model.facts import cuda_in_name, gpu_examples, torch_index
from cuwheels.model.listing import FOREIGN_SOURCE, IndexEntry, Listing, Served
from cuwheels.model.local_tag import LocalTag
from cuwheels.model.platforms import platform_named
from cuwheels.model.record import Record
from cuwheels.model.tags import oldest_glibc
from cuwheels.plan.catalog import RecipeFile, StackFile, load_stack, stack_names
from cuwheels.plan.origin import claimed_source, plan_for, read_origin, recipe_for, stack_for
from cuwheels.plan.plan import Plan
from cuwheels.util import without_logins
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.coverage import best_coverage, compression_driver, coverage_of
from cuwheels.wheel.elf import Binary

NEW_NUMBER = "What is published is never replaced: build it again with a higher --build-number."
TOOLS = {"gcc_impl_{subdir}": "gcc", "nvidia-cuda-nvcc": "nvcc", "cuda-nvcc-tools": "nvcc"}


@dataclass(frozen=True)
class Candidate:
    path: Path
    entry: IndexEntry
    is_new: bool
    plan: Plan | None = None


@dataclass(frozen=True)
class GivenFiles:
    """Recipes and stacks that the user gave as files, since they do not ship with cuwheels."""

    recipes: Sequence[RecipeFile] = ()
    stacks: Sequence[StackFile] = ()

    def stack(self, name: str) -> str | None:
        return next((str(each.path) for each in self.stacks if each.name == name), None)

    def stack_for_directory(self, name: str) -> str:
        """The stack of a wheel with no record: the one it lies in, or else the one given."""
        is_a_stack = self.stack(name) or name in stack_names()
        return self.stacks[0].name if len(self.stacks) == 1 and not is_a_stack else name


def find_candidates(
    wheels: list[Path], directory: Path, listing: Listing, given: GivenFiles, cache: Cache
) -> list[Candidate]:
    listed = defaultdict(list)
    for entry in listing.wheels:
        listed[entry.file, entry.sha256].append(entry)
    found = []
    for path, digest in wheel_digests(wheels, directory, cache).items():
        # A wheel with a record has one place. A pure one may be new to another index.
        published = next((entry for entry in listed[path.name, digest] if entry.torch), None)
        if published:
            found.append(Candidate(path, published, is_new=False))
            continue
        plan = _plan(path, given)
        stack = re.sub(r"[^\w.+-]|^[.+-]", "_", path.parent.name, flags=re.ASCII)
        entry = next(iter(listed[path.name, digest]), None) or _describe(path, digest, stack, plan)
        if not entry.torch:
            place = given.stack_for_directory(stack)
            entry = _at(entry, place, place)
        found.append(Candidate(path, entry, is_new=True, plan=plan))
    ours = {name for each in found if each.plan for name in each.plan.recipe.wheel_names}
    placed = [candidate for each in found for candidate in _placed(each, found)]
    return _without_conflicts([_credited(each, ours, given) for each in placed], listing)


def _credited(candidate: Candidate, ours: set[str], given: GivenFiles) -> Candidate:
    """Mark a wheel that someone else built. Of ours, only pure ones have no record."""
    entry = candidate.entry
    is_pure = entry.file.endswith("-none-any.whl")
    if entry.torch or (is_pure and entry.project in ours):
        return candidate
    python = read_origin(candidate.path).python
    with suppress(BadInput):  # an index needs no stack
        python = python or load_stack(given.stack(entry.stack) or entry.stack).stack.pythons[0]
    changes = {"source": FOREIGN_SOURCE, "python": None if is_pure else python}
    return replace(candidate, entry=entry.model_copy(update=changes))


def _plan(path: Path, given: GivenFiles) -> Plan | None:
    origin = read_origin(path)
    with suppress(BadInput):  # an index needs neither the recipe nor the stack
        record = origin.record
        if record:
            stack_file = stack_for(origin, given.stack(record.stack))
            recipe_file = recipe_for(origin, given.recipes)
            return plan_for(origin, stack_file, record.python, recipe_file, claimed_source(origin))
    return None


def _placed(candidate: Candidate, everything: list[Candidate]) -> list[Candidate]:
    """Choose a wheel's indexes. One with no record goes with those beside it that require it."""
    if candidate.entry.torch:
        return [candidate]
    places = {
        (other.entry.index, other.entry.stack)
        for other in everything
        if other.entry.torch and other.is_new and other.path.parent == candidate.path.parent
        if candidate.entry.project in _required(other.path)
    }
    placed = [replace(candidate, entry=_at(candidate.entry, *place)) for place in sorted(places)]
    return placed or [candidate]


def _at(entry: IndexEntry, index: str, stack: str) -> IndexEntry:
    return entry.model_copy(update={"index": index, "stack": stack, "url": None})


def _required(path: Path) -> set[str]:
    with open_wheel(path) as wheel, suppress(ValueError, RecursionError):
        texts = wheel.headers("METADATA").get_all("Requires-Dist", [])
        return {canonicalize_name(Requirement(text).name) for text in texts}
    return set()


def _without_conflicts(found: list[Candidate], listing: Listing) -> list[Candidate]:
    digests = {entry.path: entry.sha256 for entry in listing.wheels}
    kept = []
    for candidate in found:
        entry = candidate.entry
        if digests.get(entry.path, entry.sha256) != entry.sha256:
            raise CheckFailed(f"The index has other bytes as {entry.path}.", NEW_NUMBER)
        kept.append(replace(candidate, is_new=entry.path not in digests))
        digests[entry.path] = entry.sha256
    return kept


def _describe(path: Path, sha256: str, stack: str, plan: Plan | None) -> IndexEntry:
    """Make a wheel's entry. `stack` is for one with no record; `plan` adds the recipe's notes."""
    with open_wheel(path) as wheel:
        record = wheel.build_record()
        binaries = wheel.binaries()
        metadata = wheel.metadata_file("METADATA") or b""
        headers = wheel.headers("METADATA")
    floors = [floor for binary in binaries if (floor := binary.floor("GLIBC"))]
    if floors:
        floors.append(str(oldest_glibc(parse_wheel_filename(path.name)[3])))
    fields = {
        "index": stack,
        "stack": stack,
        "file": path.name,
        "sha256": sha256,
        "size": path.stat().st_size,
        "metadata_sha256": hashlib.sha256(metadata).hexdigest(),
        "uploaded": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "requires_python": headers["Requires-Python"],
        "requires_torch": torch_specifier(headers.get_all("Requires-Dist", [])),
        "glibc": max(floors, key=Version, default=None),
        "gpus": _gpus(
            binaries,
            plan.recipe.gpus_on(plan.stack) if plan else (),
            record.cuda if record else None,
        ),
        "notes": plan.wheel_notes if plan and record else (),
    }
    if record:
        fields |= _from_record(record, plan)
    return validate(str(path), fields, IndexEntry)


def _index_name(record: Record, plan: Plan | None) -> str:
    """Give a variant an index of its own: its longer tag would hide the full wheel."""
    tag = LocalTag.of(Version(record.version))
    suffixes = tag.suffixes if tag else []
    if plan and not record.source.is_local:
        pins = plan.recipe.pin
    else:
        pins = ()
    is_pinned = record.source.commit in {pin.commit for pin in pins}
    if is_pinned and record.source.commit:
        label = ""
    else:
        label = record.source.label
    return "-".join(filter(None, [record.stack, label, *suffixes]))


def _from_record(record: Record, plan: Plan | None) -> dict[str, object]:
    locked = {p.name: p.version for group in record.pypi.values() for p in group}
    locked |= {p.name: p.version for group in record.conda.values() for p in group}
    torch = locked.get("torch", record.torch.version)
    index = plan.stack.torch_index if plan else None
    cuda = cuda_in_name(torch)
    version = as_version(torch)
    if not plan and cuda and version:
        index = torch_index(cuda, version.is_devrelease)
    source = record.source
    archive = "working tree" if source.is_local else "sdist"
    if source.commit:
        origin = f"commit {source.commit}"
    else:
        origin = f"{archive} sha256 {source.sdist_sha256}"
    subdir = platform_named(record.platform).conda_subdir
    tools = {name.format(subdir=subdir): label for name, label in TOOLS.items()}
    return {
        "index": _index_name(record, plan),
        "stack": record.stack,
        "python": record.python,
        "torch": torch,
        # A login belongs to the builder.
        "torch_index": index and without_logins(index),
        "cuda": record.cuda,
        "source": origin,
        "built_with": {"torch": record.torch.version}
        | {label: locked[name] for name, label in tools.items() if name in locked},
    }


def _gpus(binaries: list[Binary], of_stack: Sequence[Arch], cuda: str | None) -> dict[str, Served]:
    with_code = [binary for binary in binaries if binary.has_device_code]
    if not with_code:
        return {}
    served = {}
    for gpu in sorted({*gpu_examples(), *(g.gpu for g in of_stack)}):
        best = best_coverage(with_code, gpu)
        coverages = [coverage_of(b, gpu) for b in with_code]
        if best.route == "unknown":
            continue
        has_gap = any(not coverage.is_served or coverage.is_partial for coverage in coverages)
        has_cubin = best.route not in ("ptx", "none")
        if has_cubin:
            driver = compression_driver(with_code, cuda)
        else:
            driver = best.driver
        in_part = has_gap and best.route != "none"
        served[str(gpu)] = Served(route=best.route, driver=driver, in_part=in_part)
    return served
