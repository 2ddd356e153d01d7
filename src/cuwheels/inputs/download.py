"""Downloading into the store of sources, where a file's name is its hash."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests

from cuwheels.cache import Cache
from cuwheels.errors import FetchFailed
from cuwheels.files import file_digest
from cuwheels.inputs import network

TIMEOUT = 60


def stored_path(sha256: str, cache: Cache) -> Path:
    return cache.folder("sources") / f"{sha256}.sdist"


def is_stored(sha256: str, cache: Cache) -> bool:
    path = stored_path(sha256, cache)
    return path.exists() and file_digest(path) == sha256


def download_sdist(name: str, version: str, sha256: str | None, cache: Cache) -> str | None:
    """Return the sdist's hash, or None if the index has no such sdist."""
    sdists = [file for file in project_files(name, "sdist") if file.version == version]
    if not sdists:
        return None
    sdist = max(sdists, key=lambda file: file.digests.get("sha256") == sha256)
    what = f"the sdist of {name} {version}"
    return _store(what, lambda path: download_file(sdist, path), sha256, cache)


def download_url(url: str, sha256: str | None, cache: Cache) -> str:
    """Return the file's hash."""
    return _store(network.without_logins(url), lambda path: fetch_url(url, path), sha256, cache)


def fetch_url(url: str, path: Path) -> None:
    if url.startswith("file:"):
        shutil.copyfile(url2pathname(urlsplit(url).path), path)
        return
    with requests.get(url, stream=True, timeout=TIMEOUT) as response, path.open("wb") as file:
        response.raise_for_status()
        file.writelines(response.iter_content(2**20))


def project_files(
    name: str, kind: str | None, url: str | None = None
) -> list[pypi_simple.DistributionPackage]:
    """The "sdist" or "wheel" files, or all, that an index lists; by default, the user's index."""

    def ask() -> list[pypi_simple.DistributionPackage]:
        with _index(url) as index:
            try:
                return index.get_project_page(name, timeout=TIMEOUT).packages
            except pypi_simple.NoSuchProjectError:
                return []

    return [file for file in network.retried(name, ask) if kind in (None, file.package_type)]


def download_file(file: pypi_simple.DistributionPackage, path: Path) -> None:
    with _index() as index:
        index.download_package(file, path, verify=False, timeout=TIMEOUT)


def _index(url: str | None = None) -> pypi_simple.PyPISimple:
    return pypi_simple.PyPISimple(
        url or network.package_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT
    )


def _store(what: str, download: Callable[[Path], None], sha256: str | None, cache: Cache) -> str:
    with tempfile.TemporaryDirectory(dir=cache.folder("sources")) as scratch:
        partial = Path(scratch, "download")
        network.retried(what, lambda: download(partial))
        digest = file_digest(partial)
        if sha256 not in (None, digest):
            raise FetchFailed(
                f"The sha256 of {what} is {digest}, but the recipe pins {sha256}.",
                "If the pin is right, the server gave another file: do not build from it.",
            )
        partial.replace(stored_path(digest, cache))
    return digest
