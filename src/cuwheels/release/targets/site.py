"""A folder or a bucket, which holds the pages and the wheels together."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cuwheels.release.listing import LISTING_FILE, Listing
from cuwheels.release.pages import site_files
from cuwheels.stores import Store


@dataclass
class SiteTarget:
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
