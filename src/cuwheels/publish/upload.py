"""Adding wheels to a backend, in an order that any failure leaves fit to be run again."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheels.context import Events
from cuwheels.errors import BadInput, CheckFailed, PublishFailed
from cuwheels.model.listing import IndexEntry, Listing, read_listing
from cuwheels.plan.plan import Plan
from cuwheels.publish.backends import Backend, open_backend
from cuwheels.publish.ci.jobs import unpublished
from cuwheels.publish.entries import NEW_NUMBER
from cuwheels.wheel.archive import open_wheel


@contextmanager
def reaching(backend: Backend) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PublishFailed(
            f"{backend.name}: {error}",
            "Check the name, the token and the network, then run it again: it goes on from here.",
        ) from None


def read_published(backend: Backend) -> Listing:
    with reaching(backend):
        return read_listing(backend.read_listing(), backend.name)


def not_yet_published(plans: list[Plan], location: str, events: Events) -> list[Plan]:
    listing = read_published(open_backend(location))
    if not listing.wheels and location.startswith("hf://"):
        events.note(f"{location} lists no wheel. If it is private, set HF_TOKEN.")
    return unpublished(plans, listing)


def check_writable(backend: Backend, events: Events) -> None:
    with reaching(backend):
        backend.check_writable()
        if backend.is_private():
            events.warning(f"{backend.name} is private, so installers need a login for it.")


def check_capacity(backend: Backend, listing: Listing, new: list[IndexEntry]) -> None:
    large = [entry.file for entry in new if entry.size > backend.largest_file]
    if large:
        raise CheckFailed(
            f"[too-large] {backend.name} takes {backend.largest_file:,} bytes: {', '.join(large)}.",
            "Publish to another destination, or build for fewer GPUs.",
        )
    counts = Counter(entry.index for entry in (*listing.wheels, *new))
    full = sorted({entry.index for entry in new if counts[entry.index] > backend.most_wheels})
    if full:
        raise CheckFailed(
            f"[too-large] {backend.name} takes {backend.most_wheels} wheels in {', '.join(full)}.",
            "Publish to another repository.",
        )


def missing_files(backend: Backend, new: list[IndexEntry]) -> list[str]:
    """The files that are still to upload. An earlier run may have uploaded some."""
    wanted = _digests(new)
    with reaching(backend):
        found = backend.digests(wanted)
    other = [path for path, digest in found.items() if digest != wanted[path]]
    if other:
        raise CheckFailed(f"{backend.name} has other bytes as {', '.join(other)}.", NEW_NUMBER)
    return [path for path in wanted if path not in found]


def upload_wheels(
    backend: Backend, new: list[tuple[IndexEntry, Path]], missing: list[str], events: Events
) -> None:
    with tempfile.TemporaryDirectory() as scratch, reaching(backend):
        files: dict[str, Path] = {}
        for number, (entry, path) in enumerate(new):
            metadata = Path(scratch, str(number))
            with open_wheel(path) as wheel:
                metadata.write_bytes(wheel.metadata_file("METADATA") or b"")
            files |= {entry.path: path, f"{entry.path}.metadata": metadata}
        events.stage(f"upload {len(missing)} files to {backend.name}")
        backend.upload({path: files[path] for path in missing})
        wanted = _digests([entry for entry, _ in new])
        found = backend.digests(missing)
    wrong = [path for path in missing if found.get(path) != wanted[path]]
    if wrong:
        raise PublishFailed(
            f"{backend.name} renamed, lost or changed {', '.join(wrong)}. The index is as it was.",
            "Delete what it stored in their place, and run it again.",
        )


def with_yanks(listing: Listing, yanks: dict[str, str | None]) -> Listing:
    """Apply `yanks`, which has a reason, or None to undo one, by the wheel's file name."""
    unknown = yanks.keys() - {entry.file for entry in listing.wheels}
    if unknown:
        raise BadInput(f"{min(unknown)} is not published.", "Give the wheel's whole file name.")
    wheels = []
    for entry in listing.wheels:
        reason = yanks.get(entry.file, entry.yanked)
        wheels.append(entry.model_copy(update={"yanked": reason}))
    return listing.model_copy(update={"wheels": tuple(wheels)})


def _digests(entries: list[IndexEntry]) -> dict[str, str]:
    return {
        path: digest
        for e in entries
        for path, digest in ((e.path, e.sha256), (f"{e.path}.metadata", e.metadata_sha256))
    }
