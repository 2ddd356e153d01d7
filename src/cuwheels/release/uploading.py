"""Adding wheels to a target, in an order that any failure leaves fit to be run again."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheels.binary.wheel import open_wheel
from cuwheels.errors import BadInput, CheckFailed, PublishFailed
from cuwheels.events import Events
from cuwheels.release.listing import Entry, Listing, read_listing
from cuwheels.release.targets import Target

NEW_NUMBER = "What is published is never replaced: build it again with a higher --build-number."


@contextmanager
def reaching(target: Target) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PublishFailed(
            f"{target.name}: {error}",
            "Check the name, the token and the network, then run it again: it goes on from here.",
        ) from None


def published(target: Target) -> Listing:
    with reaching(target):
        return read_listing(target.read_listing(), target.name)


def check_room(target: Target, listing: Listing, new: list[Entry]) -> None:
    if large := [entry.file for entry in new if entry.size > target.largest_file]:
        raise CheckFailed(
            f"[too-large] {target.name} takes {target.largest_file:,} bytes: {', '.join(large)}.",
            "Publish to another target, or build for fewer GPUs.",
        )
    counts = Counter(entry.index for entry in (*listing.wheels, *new))
    if full := sorted({entry.index for entry in new if counts[entry.index] > target.most_wheels}):
        raise CheckFailed(
            f"[too-large] {target.name} takes {target.most_wheels} wheels in {', '.join(full)}.",
            "Publish to another repository.",
        )


def missing_files(target: Target, new: list[Entry]) -> list[str]:
    """An earlier run may have uploaded some of them."""
    wanted = _digests(new)
    with reaching(target):
        found = target.digests(wanted)
    if other := [path for path, digest in found.items() if digest != wanted[path]]:
        raise CheckFailed(f"{target.name} has other bytes as {', '.join(other)}.", NEW_NUMBER)
    return [path for path in wanted if path not in found]


def upload(
    target: Target, new: list[tuple[Entry, Path]], missing: list[str], events: Events
) -> None:
    with tempfile.TemporaryDirectory() as scratch, reaching(target):
        files: dict[str, Path] = {}
        for number, (entry, path) in enumerate(new):
            metadata = Path(scratch, str(number))
            with open_wheel(path) as wheel:
                metadata.write_bytes(wheel.metadata_file("METADATA") or b"")
            files |= {entry.path: path, f"{entry.path}.metadata": metadata}
        events.stage(f"upload {len(missing)} files to {target.name}")
        target.upload({path: files[path] for path in missing})
        wanted = _digests([entry for entry, _ in new])
        found = target.digests(missing)
    if wrong := [path for path in missing if found.get(path) != wanted[path]]:
        raise PublishFailed(
            f"{target.name} renamed, lost or changed {', '.join(wrong)}. The index is as it was.",
            "Delete what it stored in their place, and run it again.",
        )


def with_yanks(listing: Listing, yanks: dict[str, str | None]) -> Listing:
    """`yanks` has a reason, or None to undo one, by the wheel's file name."""
    if unknown := yanks.keys() - {entry.file for entry in listing.wheels}:
        raise BadInput(f"{min(unknown)} is not published.", "Give the wheel's whole file name.")
    wheels = (
        entry.model_copy(update={"yanked": yanks[entry.file]}) if entry.file in yanks else entry
        for entry in listing.wheels
    )
    return listing.model_copy(update={"wheels": tuple(wheels)})


def _digests(entries: list[Entry]) -> dict[str, str]:
    return {
        path: digest
        for e in entries
        for path, digest in ((e.path, e.sha256), (f"{e.path}.metadata", e.metadata_sha256))
    }
