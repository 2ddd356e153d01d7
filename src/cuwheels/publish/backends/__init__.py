"""Where a release goes: a directory, a bucket, GitHub or Hugging Face."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cuwheels.errors import BadInput, needs_extra
from cuwheels.publish.listing import LISTING_FILE, Listing
from cuwheels.publish.pages import site_files
from cuwheels.stores import Store, open_store


class Backend(Protocol):
    """A place for wheels and their index, by a listing's paths. Any failure is an OSError."""

    name: str
    largest_file: int
    most_wheels: int
    """In one index."""

    def read_listing(self) -> bytes | None: ...

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """The sha256, as the service has it now, of each of these that exists."""

    def upload(self, files: dict[str, Path]) -> None: ...

    def url(self, path: str) -> str | None:
        """A file's address; None where the pages are beside the wheels."""

    def write_index(self, listing: Listing) -> None: ...


def open_backend(location: str) -> Backend:
    service, is_url, repository = location.partition("://")
    if is_url and service not in ("hf", "github", "s3", "file"):
        kinds = "a directory, s3://BUCKET/PREFIX, hf://OWNER/NAME or github://OWNER/NAME"
        raise BadInput(f"Nothing can be published to {service}://.", f"Give {kinds}.")
    if service not in ("hf", "github"):
        return SiteBackend(location, open_store(location))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise BadInput(f"{location} names no repository.", f"Write {service}://OWNER/NAME.")
    with needs_extra(service, location):
        if service == "hf":
            from cuwheels.publish.backends.hugging_face import HuggingFace

            return HuggingFace(repository)
        from cuwheels.publish.backends.github import GitHub

        return GitHub(repository)


@dataclass
class SiteBackend:
    """A directory or a bucket, which holds the pages and the wheels together."""

    name: str
    store: Store
    largest_file: int = 5 * 10**12  # S3's
    most_wheels: int = sys.maxsize

    def read_listing(self) -> bytes | None:
        return self.store.read(LISTING_FILE)

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: digest for path in paths if (digest := self.store.digest(path))}

    def upload(self, files: dict[str, Path]) -> None:
        for path, file in files.items():
            self.store.upload(path, file)

    def url(self, path: str) -> None:
        return None

    def write_index(self, listing: Listing) -> None:
        # The listing first: the pages can always be made from it again.
        for path, content in {LISTING_FILE: listing.to_bytes(), **site_files(listing)}.items():
            self.store.write(path, content)
