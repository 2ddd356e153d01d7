"""Where a release goes."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from cuwheels.errors import BadInput, needs_extra
from cuwheels.release.listing import Listing
from cuwheels.release.targets.site import SiteTarget
from cuwheels.stores import open_store


class Target(Protocol):
    """A failure of the service is an OSError. Paths are those of a listing's entries."""

    name: str
    largest_file: int
    most_wheels: int
    """In one index."""

    def read_listing(self) -> bytes | None: ...

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """The sha256, as the service has it now, of each of these that exists."""

    def upload(self, files: dict[str, Path]) -> None: ...

    def url(self, path: str) -> str | None:
        """None where the pages are beside the wheels."""

    def write_index(self, listing: Listing) -> None: ...


def open_target(location: str) -> Target:
    service, is_url, repository = location.partition("://")
    if is_url and service not in ("hf", "github", "s3", "file"):
        kinds = "a folder, s3://BUCKET/PREFIX, hf://OWNER/NAME or github://OWNER/NAME"
        raise BadInput(f"Nothing can be published to {service}://.", f"Give {kinds}.")
    if service not in ("hf", "github"):
        return SiteTarget(location, open_store(location))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise BadInput(f"{location} names no repository.", f"Write {service}://OWNER/NAME.")
    with needs_extra(service, location):
        if service == "hf":
            from cuwheels.release.targets.hugging_face import HuggingFace

            return HuggingFace(repository)
        from cuwheels.release.targets.github import GitHub

        return GitHub(repository)
