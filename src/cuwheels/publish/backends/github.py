"""GitHub Releases: a release for each index's wheels, for the listing and for compile results."""

import hashlib
import os
import re
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cuwheels.errors import BadInput, PublishFailed
from cuwheels.fetch.stores import release_asset
from cuwheels.model.listing import Listing
from cuwheels.publish.github_api import BYTES, GitHubApi, GitHubError
from cuwheels.publish.pages import BuildCommands, markdown, plain_files
from cuwheels.publish.pylock import Pylocks
from cuwheels.util import file_digest

LISTING_TAG = "wheels"
# An asset cannot be replaced in one step, so each listing gets a new name before the old one goes.
LISTING_NAME = re.compile(r"wheels-(\d+)\.json")
LONGEST_NOTES = 125_000
UPLOAD_ATTEMPTS = 3
SECONDS_FOR_THE_LIST = 10  # to show an asset that is said to exist already
IMMUTABLE_FIX = "Switch off Settings > General > Releases > Enable release immutability."

# As the API describes them.
Release = dict[str, Any]
Asset = dict[str, Any]


class GitHub:
    largest_file = 2**31 - 1
    # A release takes 1,000 assets. Each wheel has its metadata beside it, and the index a few more.
    most_wheels = 490

    def __init__(self, repository: str) -> None:
        self.name = f"github://{repository}"
        token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
        if not token:
            raise BadInput(f"{self.name} needs a token.", "Set GITHUB_TOKEN or GH_TOKEN.")
        self._api = GitHubApi(repository, token)
        self._releases: dict[str, Release] = {}
        self._listed: dict[str, dict[str, Asset]] = {}
        self._uploaded: dict[str, dict[str, Asset]] = defaultdict(dict)
        self._is_writable = False

    def check_writable(self) -> None:
        """Make a release under a spare tag, and delete it.

        An immutable release would use up its tag for good, and only an administrator may read
        whether releases are immutable.
        """
        if self._is_writable:
            return
        tag = f"wheels-trial-{secrets.token_hex(4)}"
        address = self._releases_url
        try:
            fields = {"tag_name": tag, "name": tag, "body": "", "prerelease": True}
            fields["make_latest"] = "false"  # the default, which a prerelease may not be
            trial = self._api.request("POST", address, json=fields).json()
        except GitHubError as error:
            if "Repository is empty" in str(error):
                fix = "Commit a file, such as a README: a release needs a commit for its tag."
                raise PublishFailed(f"{self.name} is an empty repository.", fix) from None
            if error.status in (403, 404) and error.pause is None:
                fix = "Give it the permission `contents: write` on that repository."
                raise PublishFailed(f"The token cannot write to {self.name}.", fix) from None
            raise
        self._api.request("DELETE", trial["url"])
        with suppress(GitHubError):  # a rule may protect tags
            self._api.request("DELETE", f"git/refs/tags/{tag}")
        if trial.get("immutable"):
            message = f"{self.name} makes releases immutable, so no wheel could be added later."
            raise PublishFailed(message, IMMUTABLE_FIX)
        self._is_writable = True

    def is_private(self) -> bool:
        return bool(self._api.repository["private"])

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read_listing(self) -> bytes | None:
        self._assets(LISTING_TAG, afresh=True)
        listings = self._listings()
        if not listings:
            return None
        return self._content(listings[max(listings)])

    def read(self, path: str) -> bytes | None:
        tag, name = release_asset(path)
        asset = self._assets(tag).get(name)
        if asset and _is_uploaded(asset):
            return self._content(asset)
        return None

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        places = {path: release_asset(path) for path in paths}
        for tag in {tag for tag, _ in places.values()}:
            self._assets(tag, afresh=True)
        digests = {}
        for path, (tag, name) in places.items():
            asset = self._assets(tag).get(name)
            if asset and _is_uploaded(asset):
                digests[path] = self._digest(asset)
        return digests

    def upload(self, files: dict[str, Path]) -> None:
        for path, file in files.items():
            self._upload(*release_asset(path), file)

    def write(self, path: str, content: bytes) -> None:
        self._write(*release_asset(path), content)

    def url(self, path: str) -> str:
        tag, name = release_asset(path)
        return f"{self._api.repository['html_url']}/releases/download/{quote(tag)}/{quote(name)}"

    def write_index(self, listing: Listing, pylocks: Pylocks, commands: BuildCommands) -> None:
        old = self._listings()
        newest = max(old, default=0)
        if old and self._has_content(old[newest], listing.to_bytes()):
            del old[newest]
        else:
            self._write(LISTING_TAG, f"wheels-{newest + 1}.json", listing.to_bytes())
        for asset in old.values():
            self._delete(LISTING_TAG, asset)
        for path, content in plain_files(listing, pylocks).items():
            self.write(path, content)
        for index in listing.indexes():
            notes = markdown(listing, pylocks, commands, index)[:LONGEST_NOTES]
            release = self._ensure_release(f"wheels-{index}")
            if release["body"] != notes:
                fields = {"name": index, "body": notes, "make_latest": "false"}
                self._api.request("PATCH", release["url"], json=fields)

    @property
    def _releases_url(self) -> str:
        """Asking the repository first tells a missing one from a missing release."""
        return f"{self._api.repository['url']}/releases"

    def _release(self, tag: str) -> Release | None:
        if tag not in self._releases:
            release = self._api.get(f"{self._releases_url}/tags/{quote(tag)}")
            if release is None:
                return None
            self._releases[tag] = release
        return self._releases[tag]

    def _ensure_release(self, tag: str) -> Release:
        if self._release(tag) is None:
            self.check_writable()
            body = "Written by `cuwheels publish`."
            fields = {"tag_name": tag, "name": tag, "body": body, "make_latest": "false"}
            self._releases[tag] = self._api.request("POST", self._releases_url, json=fields).json()
        return self._releases[tag]

    def _assets(self, tag: str, afresh: bool = False) -> dict[str, Asset]:
        """List a release's assets. That takes a request for each hundred, so the list is kept."""
        if afresh or tag not in self._listed:
            release = self._release(tag)
            listed = self._list_assets(release) if release else {}
            self._listed[tag] = self._uploaded[tag] | listed  # the list can lag an upload
        return self._listed[tag]

    def _list_assets(self, release: Release) -> dict[str, Asset]:
        pages = self._api.get_pages(f"{release['url']}/assets")
        return {asset["name"]: asset for page in pages for asset in page}

    def _listings(self) -> dict[int, Asset]:
        listings = {}
        for name, asset in self._assets(LISTING_TAG).items():
            match = LISTING_NAME.fullmatch(name)
            if match and _is_uploaded(asset):
                listings[int(match[1])] = asset
        return listings

    def _delete(self, tag: str, asset: Asset) -> None:
        self._api.request("DELETE", asset["url"])
        del self._assets(tag)[asset["name"]]
        self._uploaded[tag].pop(asset["name"], None)

    def _write(self, tag: str, name: str, content: bytes) -> None:
        content = content or b"\n"  # an empty asset is refused
        old = self._assets(tag).get(name)
        if old and not self._has_content(old, content):
            self._delete(tag, old)
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            self._upload(tag, name, Path(file.name))

    def _upload(self, tag: str, name: str, file: Path) -> None:
        for attempt in range(1, UPLOAD_ATTEMPTS + 1):
            found = self._assets(tag, afresh=attempt > 1).get(name)
            if found and _is_uploaded(found):
                if self._digest(found) == file_digest(file):  # only the answer was lost
                    return
                raise OSError(f"another run has just written {name}")
            if found:
                self._delete(tag, found)
            url = self._ensure_release(tag)["upload_url"].partition("{")[0]
            try:
                asset = self._post(url, name, file)
                self._assets(tag)[asset["name"]] = asset  # GitHub may have changed the name
                self._uploaded[tag][asset["name"]] = asset
                return
            except GitHubError as error:
                _refuse_immutable(error, url)
                may_retry = error.pause is not None or "already_exists" in str(error)
                if not may_retry or attempt == UPLOAD_ATTEMPTS:
                    raise
                time.sleep(SECONDS_FOR_THE_LIST if error.pause is None else error.pause)

    def _post(self, url: str, name: str, file: Path) -> Asset:
        with file.open("rb") as content:
            options = {"params": {"name": name}, "headers": {"Content-Type": BYTES}}
            asset: Asset = self._api.request("POST", url, data=content, **options).json()
        return asset

    def _content(self, asset: Asset) -> bytes:
        return b"".join(self._api.download(asset["url"]))

    def _digest(self, asset: Asset) -> str:
        """An asset's sha256. Older assets and servers list none, so those are downloaded."""
        listed: str = asset.get("digest") or ""
        if listed.startswith("sha256:"):
            return listed.removeprefix("sha256:")
        digest = hashlib.sha256()
        for block in self._api.download(asset["url"]):
            digest.update(block)
        return digest.hexdigest()

    def _has_content(self, asset: Asset, content: bytes) -> bool:
        return _is_uploaded(asset) and self._digest(asset) == hashlib.sha256(content).hexdigest()


def _is_uploaded(asset: Asset) -> bool:
    return bool(asset["state"] == "uploaded")


def _refuse_immutable(error: GitHubError, url: str) -> None:
    if "immutable" in str(error):
        fix = f"{IMMUTABLE_FIX} That release's tag can never be used again: use another repository."
        raise PublishFailed(f"{url} belongs to an immutable release.", fix) from None
