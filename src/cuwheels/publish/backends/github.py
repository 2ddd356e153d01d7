"""GitHub Releases: a release for each index's wheels, for the listing and for compile results."""

import hashlib
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import github
import requests
from github.GitRelease import GitRelease
from github.GitReleaseAsset import GitReleaseAsset
from github.Repository import Repository
from requests.adapters import Retry

from cuwheels.errors import BadInput, PublishFailed
from cuwheels.files import file_digest
from cuwheels.publish.listing import Listing
from cuwheels.publish.pages import BuildCommands, markdown, plain_files
from cuwheels.publish.pylock import Pylocks
from cuwheels.stores import release_asset

LISTING_TAG = "wheels"
# An asset cannot be replaced in one step, so each listing gets a new name before the old one goes.
LISTING_NAME = re.compile(r"wheels-(\d+)\.json")
LONGEST_NOTES = 125_000
UPLOAD_ATTEMPTS = 3
SECONDS_BETWEEN_WRITES = 1.0  # as GitHub asks
TIMEOUT = 300
BYTES = "application/octet-stream"
IMMUTABLE_FIX = "Switch off Settings > General > Releases > Enable release immutability."


def connect(token: str) -> github.Github:
    return github.Github(
        auth=github.Auth.Token(token),
        base_url=os.environ.get("GITHUB_API_URL") or github.Consts.DEFAULT_BASE_URL,
        per_page=100,
        timeout=TIMEOUT,
        seconds_between_requests=None,
        seconds_between_writes=SECONDS_BETWEEN_WRITES,
        # Not POST, which would make a second release.
        retry=github.GithubRetry(
            total=4, backoff_factor=1, allowed_methods=["GET", "DELETE", "PATCH"]
        ),
    )


@contextmanager
def as_os_errors(token: str) -> Iterator[None]:
    try:
        yield
    except (github.GithubException, requests.RequestException) as error:
        raise OSError(str(error).replace(token, "***")) from None


class GitHub:
    largest_file = 2**31 - 1
    # A release takes 1,000 assets. Each wheel has its metadata beside it, and the index a few more.
    most_wheels = 490

    def __init__(self, repository: str) -> None:
        self.name, self._name = f"github://{repository}", repository
        self._token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
        if not self._token:
            raise BadInput(f"{self.name} needs a token.", "Set GITHUB_TOKEN or GH_TOKEN.")
        self._client = connect(self._token)
        self._releases: dict[str, GitRelease] = {}
        self._listed: dict[str, dict[str, GitReleaseAsset]] = {}
        self._is_tried = False

    def check_writable(self) -> None:
        with as_os_errors(self._token):
            self._try_a_release()

    def is_private(self) -> bool:
        with as_os_errors(self._token):
            return self._repository.private

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read_listing(self) -> bytes | None:
        with as_os_errors(self._token):
            self._assets(LISTING_TAG, afresh=True)
            listings = self._listings()
            return b"".join(_content(listings[max(listings)])) if listings else None

    def read(self, path: str) -> bytes | None:
        tag, name = release_asset(path)
        with as_os_errors(self._token):
            asset = self._assets(tag).get(name)
            return b"".join(_content(asset)) if asset and _is_whole(asset) else None

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        places = {path: release_asset(path) for path in paths}
        with as_os_errors(self._token):
            tags = {tag for tag, _ in places.values()}
            assets = {tag: self._assets(tag, afresh=True) for tag in tags}
            found = {path: assets[tag].get(name) for path, (tag, name) in places.items()}
            return {path: _digest(a) for path, a in found.items() if a and _is_whole(a)}

    def upload(self, files: dict[str, Path]) -> None:
        with as_os_errors(self._token):
            for path, file in files.items():
                self._upload(*release_asset(path), file)

    def write(self, path: str, content: bytes) -> None:
        with as_os_errors(self._token):
            self._write(*release_asset(path), content)

    def url(self, path: str) -> str:
        tag, name = release_asset(path)
        with as_os_errors(self._token):
            return f"{self._repository.html_url}/releases/download/{quote(tag)}/{quote(name)}"

    def write_index(self, listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> None:
        with as_os_errors(self._token):
            if (old := self._listings()) and _holds(old[max(old)], listing.to_bytes()):
                del old[max(old)]
            else:
                name = f"wheels-{max(old, default=0) + 1}.json"
                self._write(LISTING_TAG, name, listing.to_bytes())
            for asset in old.values():
                self._delete(LISTING_TAG, asset)
            for path, content in plain_files(listing, pylocks).items():
                self._write(*release_asset(path), content)
            for index in listing.indexes():
                notes = markdown(listing, pylocks, commands, index)
                release = self._made(f"wheels-{index}")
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
        if not self._release(tag):
            self._try_a_release()
            self._releases[tag] = self._repository.create_git_release(
                tag, tag, "Written by `cuwheels publish`.", make_latest="false"
            )
        return self._releases[tag]

    def _try_a_release(self) -> None:
        """Make a release under a spare tag, and delete it.

        An immutable release would use up its tag for good, and only an administrator may read
        whether releases are immutable.
        """
        if self._is_tried:
            return
        repository, tag = self._repository, f"wheels-trial-{secrets.token_hex(4)}"
        try:
            trial = repository.create_git_release(tag, tag, "", prerelease=True)
        except github.GithubException as error:
            if "Repository is empty" in str(error):
                fix = "Commit a file, such as a README: a release needs a commit for its tag."
                raise PublishFailed(f"{self.name} is an empty repository.", fix) from None
            if error.status in (403, 404):
                fix = "Give it the permission `contents: write` on that repository."
                raise PublishFailed(f"The token cannot write to {self.name}.", fix) from None
            raise
        trial.delete_release()
        with suppress(github.GithubException):  # a rule may protect tags
            self._client.requester.requestJsonAndCheck(
                "DELETE", f"{repository.url}/git/refs/tags/{tag}"
            )
        if trial.raw_data.get("immutable"):
            message = f"{self.name} makes releases immutable, so no wheel could be added later."
            raise PublishFailed(message, IMMUTABLE_FIX)
        self._is_tried = True

    def _assets(self, tag: str, afresh: bool = False) -> dict[str, GitReleaseAsset]:
        """A release's assets. The list takes a request for each hundred, so it is kept."""
        if afresh or tag not in self._listed:
            release = self._release(tag)
            self._listed[tag] = {a.name: a for a in release.get_assets()} if release else {}
        return self._listed[tag]

    def _listings(self) -> dict[int, GitReleaseAsset]:
        whole = filter(_is_whole, self._assets(LISTING_TAG).values())
        return {int(match[1]): a for a in whole if (match := LISTING_NAME.fullmatch(a.name))}

    def _delete(self, tag: str, asset: GitReleaseAsset) -> None:
        asset.delete_asset()
        del self._assets(tag)[asset.name]

    def _write(self, tag: str, name: str, content: bytes) -> None:
        content = content or b"\n"  # an empty asset is refused
        if (old := self._assets(tag).get(name)) and not _holds(old, content):
            self._delete(tag, old)
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            self._upload(tag, name, Path(file.name))

    def _upload(self, tag: str, name: str, file: Path) -> None:
        for attempt in range(1, UPLOAD_ATTEMPTS + 1):
            if found := self._assets(tag, afresh=attempt > 1).get(name):
                if not _is_whole(found):
                    self._delete(tag, found)
                elif _digest(found) == file_digest(file):  # only the answer was lost
                    return
                else:
                    raise OSError(f"another run has just written {name}")
            try:
                self._post(tag, name, file)
                return
            except requests.RequestException as error:
                pause = _pause_after(error.response)
                if pause is None or attempt == UPLOAD_ATTEMPTS:
                    raise
                time.sleep(pause)

    def _post(self, tag: str, name: str, file: Path) -> None:
        """Upload with requests, since PyGithub has no timeout for the host that takes uploads."""
        url = self._made(tag).upload_url.partition("{")[0]
        time.sleep(SECONDS_BETWEEN_WRITES or 0)
        with file.open("rb") as content:
            headers = {"Content-Type": BYTES}
            response = requests.post(
                url,
                content,
                params={"name": name},
                headers=headers,
                auth=self._sign,
                timeout=TIMEOUT,
            )
        response.raise_for_status()
        asset = self._client.create_from_raw_data(GitReleaseAsset, response.json())
        self._assets(tag)[asset.name] = asset

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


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
    return _is_whole(asset) and _digest(asset) == hashlib.sha256(content).hexdigest()


def _is_whole(asset: GitReleaseAsset) -> bool:
    return asset.state == "uploaded"


def _pause_after(response: requests.Response | None) -> float | None:
    """The seconds to wait before a failed upload is tried again; None if that cannot help."""
    if response is None:
        return 0
    if "Retry-After" in response.headers:
        return Retry().parse_retry_after(response.headers["Retry-After"])
    if "immutable" in response.text:
        fix = f"{IMMUTABLE_FIX} That release's tag can never be used again: use another repository."
        raise PublishFailed(f"{response.url} belongs to an immutable release.", fix)
    return 0 if response.status_code >= 500 or "already_exists" in response.text else None
