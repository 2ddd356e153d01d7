"""Where a release goes: a directory, a bucket, GitHub or Hugging Face."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from cuwheels.errors import BadInput, needs_extra
from cuwheels.fetch.stores import DirectoryStore, Store, hosted_repository, open_store
from cuwheels.model.listing import LISTING_FILE, Listing
from cuwheels.publish.backends.github import GitHub
from cuwheels.publish.pages import BuildCommands, site_files
from cuwheels.publish.pylock import Pylocks
from cuwheels.util import PARTIAL_SUFFIX

LOCK_FILE = "wheels.lock"
PARTIAL_FILES = [f"{'*/' * depth}.{'[0-9a-f]' * 16}{PARTIAL_SUFFIX}" for depth in range(4)]


class Backend(Protocol):
    """A place for wheels and their index, by a listing's paths. Any failure is an OSError."""

    name: str
    largest_file: int
    most_wheels: int
    """In one index."""

    def check_writable(self) -> None:
        """Raise now any error that an upload would meet after hours of building."""

    def is_private(self) -> bool:
        """Whether its files are known to need a login, which installers do not have."""

    def writing(self) -> AbstractContextManager[object]:
        """Keep other writers out, where the place has a way to."""

    def read_listing(self) -> bytes | None: ...

    def read(self, path: str) -> bytes | None:
        """A small file, such as a wheel's metadata."""

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """The sha256, as the service has it now, of each of these that exists."""

    def upload(self, files: dict[str, Path]) -> None: ...

    def write(self, path: str, content: bytes) -> None:
        """Add or replace a small file. A failure may leave neither the old one nor the new."""

    def url(self, path: str) -> str | None:
        """A file's address; None where the pages are beside the wheels."""

    def write_index(self, listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> None: ...


def open_backend(location: str) -> Backend:
    service, is_url, _ = location.partition("://")
    if is_url and service not in ("hf", "github", "s3", "file"):
        kinds = "a directory, s3://BUCKET/PREFIX, hf://OWNER/NAME or github://OWNER/NAME"
        raise BadInput(f"Nothing can be published to {service}://.", f"Give {kinds}.")
    hosted = hosted_repository(location)
    if not hosted:
        return SiteBackend(location, open_store(location))
    service, repository = hosted
    if service == "github":
        return GitHub(repository)
    with needs_extra("hf", location):
        from cuwheels.publish.backends.hugging_face import HuggingFace
    return HuggingFace(repository)


@dataclass
class SiteBackend:
    """A directory or a bucket, which holds the pages and the wheels together."""

    name: str
    store: Store
    largest_file: int = 5 * 10**12  # S3's
    most_wheels: int = sys.maxsize

    def check_writable(self) -> None:
        if isinstance(self.store, DirectoryStore):
            self.store.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.store.path).close()
        else:
            self.store.write(LOCK_FILE, b"")

    def is_private(self) -> bool:
        return False

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not isinstance(self.store, DirectoryStore):
            yield
            return
        with FileLock(self.store.path / LOCK_FILE):
            for pattern in PARTIAL_FILES:  # of a run that was killed
                for partial in self.store.path.glob(pattern):
                    partial.unlink()
            yield

    def read_listing(self) -> bytes | None:
        return self.read(LISTING_FILE)

    def read(self, path: str) -> bytes | None:
        return self.store.read(path)

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        digests = {path: self.store.digest(path) for path in paths}
        return {path: digest for path, digest in digests.items() if digest}

    def upload(self, files: dict[str, Path]) -> None:
        for path, file in files.items():
            self.store.upload(path, file)

    def write(self, path: str, content: bytes) -> None:
        self.store.write(path, content)

    def url(self, path: str) -> None:
        return None

    def write_index(self, listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> None:
        # The listing first: the pages can always be made from it again.
        files = {LISTING_FILE: listing.to_bytes(), **site_files(listing, pylocks, commands)}
        for path, content in files.items():
            self.store.write(path, content)
