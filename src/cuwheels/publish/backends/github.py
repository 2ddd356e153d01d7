"""GitHub Releases: one release for each index's wheels, and one for the listing."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import github
import requests
from github.GitRelease import GitRelease
from github.GitReleaseAsset import GitReleaseAsset
from github.Repository import Repository

from cuwheels.errors import BadInput
from cuwheels.publish.listing import Listing
from cuwheels.publish.pages import markdown, plain_files

LISTING_TAG = "wheels"
# An asset cannot be replaced in one step, so each listing gets a new name before the old one goes.
LISTING_NAME = re.compile(r"wheels-(\d+)\.json")
LONGEST_NOTES = 125_000
UPLOAD_ATTEMPTS = 3
SECONDS_BETWEEN_WRITES = 1.0  # as GitHub asks


class GitHub:
    largest_file = 2**31 - 1
    most_wheels = 499  # a release takes 1,000 assets, and each wheel has its metadata beside it

    def __init__(self, repository: str) -> None:
        self.name, self._name = f"github://{repository}", repository
        self._token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
        if not self._token:
            raise BadInput(f"{self.name} needs a token.", "Set GITHUB_TOKEN or GH_TOKEN.")
        self._client = github.Github(
            auth=github.Auth.Token(self._token),
            base_url=os.environ.get("GITHUB_API_URL") or github.Consts.DEFAULT_BASE_URL,
            per_page=100,
            timeout=300,
            seconds_between_requests=None,
            seconds_between_writes=SECONDS_BETWEEN_WRITES,
            # Not POST: a failed upload leaves an asset that has to be deleted first.
            retry=github.GithubRetry(
                total=4, backoff_factor=1, allowed_methods=["GET", "DELETE", "PATCH"]
            ),
        )
        self._releases: dict[str, GitRelease] = {}

    def read_listing(self) -> bytes | None:
        with self._as_os_errors():
            listings = self._listings()
            return b"".join(_content(listings[max(listings)])) if listings else None

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        places = {path: _place(path) for path in paths}
        with self._as_os_errors():
            assets = {tag: self._assets(tag) for tag in {tag for tag, _ in places.values()}}
            found = {path: assets[tag].get(name) for path, (tag, name) in places.items()}
            return {p: _digest(a) for p, a in found.items() if a and a.state == "uploaded"}

    def upload(self, files: dict[str, Path]) -> None:
        with self._as_os_errors():
            for path, file in files.items():
                self._upload(*_place(path), file)

    def url(self, path: str) -> str:
        tag, name = _place(path)
        with self._as_os_errors():
            return f"{self._repository.html_url}/releases/download/{quote(tag)}/{quote(name)}"

    def write_index(self, listing: Listing) -> None:
        with self._as_os_errors():
            if (old := self._listings()) and _holds(old[max(old)], listing.to_bytes()):
                del old[max(old)]
            else:
                self._write(
                    LISTING_TAG, f"wheels-{max(old, default=0) + 1}.json", listing.to_bytes()
                )
            for asset in old.values():
                asset.delete_asset()
            for path, content in plain_files(listing).items():
                self._write(*_place(path), content)
            for index in listing.indexes():
                notes, release = markdown(listing, index), self._made(f"wheels-{index}")
                if release.body != (notes := notes[:LONGEST_NOTES]):
                    release.update_release(index, notes, make_latest="false")

    @cached_property
    def _repository(self) -> Repository:
        return self._client.get_repo(self._name)

    def _release(self, tag: str) -> GitRelease | None:
        repository = self._repository  # a 404 here is an error
        try:
            self._releases[tag] = self._releases.get(tag) or repository.get_release(tag)
        except github.UnknownObjectException:
            return None
        return self._releases[tag]

    def _made(self, tag: str) -> GitRelease:
        return self._release(tag) or self._repository.create_git_release(
            tag, tag, "Written by `cuwheels publish`.", make_latest="false"
        )

    def _assets(self, tag: str) -> dict[str, GitReleaseAsset]:
        release = self._release(tag)
        return {asset.name: asset for asset in release.get_assets()} if release else {}

    def _listings(self) -> dict[int, GitReleaseAsset]:
        whole = (a for a in self._assets(LISTING_TAG).values() if a.state == "uploaded")
        return {int(match[1]): a for a in whole if (match := LISTING_NAME.fullmatch(a.name))}

    def _write(self, tag: str, name: str, content: bytes) -> None:
        if (old := self._assets(tag).get(name)) and not _holds(old, content):
            old.delete_asset()
        with tempfile.NamedTemporaryFile() as file:
            file.write(content or b"\n")  # an empty asset is refused
            file.flush()
            self._upload(tag, name, Path(file.name))

    def _upload(self, tag: str, name: str, file: Path) -> None:
        for attempts_left in reversed(range(UPLOAD_ATTEMPTS)):
            if left_over := self._assets(tag).get(name):
                if left_over.state == "uploaded":  # only the answer was lost
                    return
                left_over.delete_asset()
            try:
                self._made(tag).upload_asset(str(file), "", "application/octet-stream", name)
                return
            except (github.GithubException, requests.RequestException) as error:
                if not attempts_left or getattr(error, "status", 500) < 500:
                    raise

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except (github.GithubException, requests.RequestException) as error:
            raise OSError(str(error).replace(self._token, "***")) from None


def _place(path: str) -> tuple[str, str]:
    """A release's tag, and an asset's name."""
    return f"wheels-{path.partition('/')[0]}", path.rpartition("/")[2]


def _content(asset: GitReleaseAsset) -> Iterator[bytes]:
    return asset.download_asset(chunk_size=2**20)[2]


def _digest(asset: GitReleaseAsset) -> str:
    """An asset's sha256. Older assets and servers list none, so those are downloaded."""
    if asset.digest and asset.digest.startswith("sha256:"):
        return asset.digest.removeprefix("sha256:")
    digest = hashlib.sha256()
    for block in _content(asset):
        digest.update(block)
    return digest.hexdigest()


def _holds(asset: GitReleaseAsset, content: bytes) -> bool:
    return asset.state == "uploaded" and _digest(asset) == hashlib.sha256(content).hexdigest()
