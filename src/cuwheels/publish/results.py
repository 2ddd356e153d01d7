"""Publishing the compile results of wheels, so that other builds can skip those steps."""

import hashlib
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuwheels.build.dist import report_beside
from cuwheels.compiler.costs import COSTS_PREFIX
from cuwheels.compiler.remote.packs import (
    ARGUMENT_PATTERN,
    INDEX_FILES,
    DamagedIndex,
    NewerIndex,
    Pack,
    PackIndex,
    parse_index,
    read_index,
    write_packs,
)
from cuwheels.compiler.step_cache import STEP_KINDS, entry_name, shareable_entry, shared_name
from cuwheels.context import Context, Events
from cuwheels.errors import PublishFailed
from cuwheels.model.listing import Listing
from cuwheels.model.platforms import platform_named
from cuwheels.model.record import Record
from cuwheels.publish.backends import Backend, SiteBackend
from cuwheels.publish.entries import Candidate
from cuwheels.publish.pages import BuildCommands
from cuwheels.util import MAX_CACHE_ENTRY
from cuwheels.wheel.archive import open_wheel

_KEY = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class ResultsToPublish:
    keys: dict[str, str | None]
    """The steps' cache keys. For a result that came from a remote, also that of its local copy."""
    recipe: str | None = None
    """Whose step times go with them."""
    builds: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What the index gains, if any of the results is there in the end."""


@dataclass
class ResultCounts:
    added: int = 0
    present: int = 0
    """Published before."""
    missing: int = 0
    """Not in the local cache, damaged there, holding source text, or too large."""
    bytes: int = 0
    """The size of what was added."""


def results_of(wheels: Iterable[Candidate], events: Events) -> list[ResultsToPublish]:
    """What the reports beside the wheels name. A wheel that we did not compile has none."""
    wanted = []
    for wheel in wheels:
        with open_wheel(wheel.path) as archive:
            record = archive.build_record()
            if not record:
                continue
        keys = _keys_in_report(wheel)
        if keys is None:
            events.warning(
                f"no report beside {wheel.path.name} names its compile results. "
                "To publish them, delete the wheel and build it again."
            )
            continue
        arguments = _build_arguments(record, wheel.entry.index == wheel.entry.stack)
        builds = {wheel.entry.path: arguments} if arguments else {}
        wanted.append(ResultsToPublish(keys, record.recipe, builds))
    return wanted


def add_results(
    backend: Backend, wanted: list[ResultsToPublish], ctx: Context, dry_run: bool = False
) -> ResultCounts | None:
    """Upload the results that `backend` lacks, and then its index. None if it cannot take any."""
    try:
        index = read_index(backend.read) or PackIndex()
    except DamagedIndex as problem:
        ctx.events.warning(f"{backend.name}: {problem}, so a new one is started.")
        index = PackIndex()
    except NewerIndex as problem:
        ctx.events.warning(f"{backend.name}: {problem}, so none are added.")
        return None
    new = _NewEntries(index, ctx, min(backend.largest_file, MAX_CACHE_ENTRY))
    packs = []
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        file = Path(scratch, "pack")
        for pack in write_packs(new.read(wanted), file, backend.largest_file, len(index.packs)):
            new.counts.bytes += file.stat().st_size
            if not dry_run:
                _upload_pack(backend, pack, file)
            packs.append(pack)
    if not dry_run and (packs or new.builds):
        _extend_index(backend, packs, new.builds)
    return new.counts


def build_commands(backend: Backend, listing: Listing) -> BuildCommands:
    """The commands that use what `backend` holds, whichever run published it."""
    if isinstance(backend, SiteBackend):
        location = listing.url
    else:
        location = backend.name
    with suppress(DamagedIndex, NewerIndex):  # a build could not use it either
        index = read_index(backend.read) if location else None
        if location and index:
            return {
                path: shlex.join(["cuwheels", "build", *arguments, "--remote-cache", location])
                for path, arguments in index.builds.items()
            }
    return {}


def _keys_in_report(wheel: Candidate) -> dict[str, str | None] | None:
    """None if there is no report of this very wheel, or one from before reports had keys."""
    report = report_beside(wheel.path)
    with suppress(LookupError, TypeError):
        if report["sha256"] == wheel.entry.sha256:
            # The result of cudafe++ is source text.
            runs = (run for run in report["runs"] if run["key"] and run["tool"] != "cudafe++")
            keys = {run["key"]: run.get("copy_key") for run in runs}
            return {
                key: copy_key
                for key, copy_key in sorted(keys.items())
                if _KEY.fullmatch(key) and _KEY.fullmatch(copy_key or key)
            }
    return None


def _build_arguments(record: Record, is_as_the_stack: bool) -> tuple[str, ...]:
    """Nothing for a working tree, which nobody else has."""
    if record.source.is_local:
        return ()
    options = {
        "--stack": record.stack,
        "--python": record.python,
        "--platform": record.platform if platform_named(record.platform).suffix else "",
        "--archs": "" if is_as_the_stack else " ".join(record.targets),
        "--variant": record.variant,
        "--ref": record.source.label and record.source.commit,
    }
    words = [record.recipe]
    for name, value in options.items():
        if value:
            words += [name, value]
    if not all(re.fullmatch(ARGUMENT_PATTERN, word) for word in words):
        return ()
    return tuple(words)


class _NewEntries:
    """Reads from the local cache what an index lacks, and counts as it goes."""

    def __init__(self, index: PackIndex, ctx: Context, largest: int) -> None:
        self._places = index.places()
        self._cache = ctx.cache
        self._largest = largest
        self.counts = ResultCounts()
        self.builds: dict[str, tuple[str, ...]] = {}

    def read(self, wanted: list[ResultsToPublish]) -> Iterator[tuple[str, bytes]]:
        """Wheel by wheel, so that one build needs few packs."""
        is_there: dict[str, bool] = {}
        for results in wanted:
            for key, copy_key in results.keys.items():
                if key in is_there:
                    continue
                is_there[key] = True
                if any(shared_name(kind, key) in self._places for kind in STEP_KINDS):
                    self.counts.present += 1
                elif entry := self._entry(key, copy_key):
                    self.counts.added += 1
                    yield entry
                else:
                    self.counts.missing += 1
                    is_there[key] = False
            if any(is_there[key] for key in results.keys):
                self.builds |= results.builds
        for recipe in sorted({results.recipe for results in wanted if results.recipe}):
            entry = self._changed_costs(recipe)
            if entry:
                yield entry

    def _entry(self, key: str, copy_key: str | None) -> tuple[str, bytes] | None:
        for kind in STEP_KINDS:
            content = self._content(kind, entry_name(copy_key or key))
            # What is published is never replaced, so a damaged entry must not get in.
            entry = None
            if content:
                entry = shareable_entry(key, content, copy_key)
            if entry:
                return shared_name(kind, key), entry
        return None

    def _changed_costs(self, recipe: str) -> tuple[str, bytes] | None:
        name = f"{COSTS_PREFIX}{recipe}.json"
        content = self._content("costs", f"{recipe}.json")
        published = None
        if name in self._places:
            published = self._places[name].sha256
        if content and hashlib.sha256(content).hexdigest() != published:
            return name, content
        return None

    def _content(self, directory: str, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            content = (self._cache.directory(directory) / name).read_bytes()
            return content if len(content) <= self._largest else None
        return None


def _upload_pack(backend: Backend, pack: Pack, file: Path) -> None:
    whole = {pack.path: Path(pack.path).stem}
    if backend.digests(whole) == whole:  # from a run that failed later
        return
    backend.upload({pack.path: file})
    if backend.digests(whole) != whole:
        raise PublishFailed(
            f"{backend.name} renamed, lost or changed {pack.path}. The index is as it was.",
            "Delete what it stored in its place, and run it again.",
        )


def _extend_index(backend: Backend, packs: list[Pack], builds: dict[str, tuple[str, ...]]) -> None:
    # Read again, since another run may have published while the packs were uploaded.
    stored = {name: backend.read(name) for name in INDEX_FILES}
    try:
        copies = {name: parse_index(content or b"") for name, content in stored.items()}
    except NewerIndex as problem:
        raise PublishFailed(f"{backend.name}: {problem}.", "Upgrade cuwheels.") from None
    old = next(filter(None, copies.values()), PackIndex())
    content = PackIndex(packs=(*old.packs, *packs), builds=old.builds | builds).to_bytes()
    # The copy that readers use goes last, so that a failure always leaves them a whole one.
    for name in sorted(INDEX_FILES, key=lambda name: copies[name] is old):
        if stored[name] != content:
            backend.write(name, content)
