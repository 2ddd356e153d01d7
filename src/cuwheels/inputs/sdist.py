"""Downloading an sdist from the user's package index, by its hash."""

import re
import tempfile
import time
from pathlib import Path

import pypi_simple
import requests

from cuwheels.errors import FetchFailed
from cuwheels.files import atomic_path, file_digest
from cuwheels.inputs import network

TIMEOUT = 60


def download_sdist(name: str, version: str, sha256: str, destination: Path) -> None:
    with atomic_path(destination) as partial:
        if not _with_retries(name, version, sha256, partial):
            raise FetchFailed(
                f"The package index has no sdist of {name} {version}.",
                "Check the recipe's name and version, and your index settings.",
            )
        if (actual := file_digest(partial)) != sha256:
            raise FetchFailed(
                f"The sdist of {name} {version} has sha256 {actual}, but the recipe pins {sha256}.",
                "If the pin is right, the index served another file: do not build from it.",
            )


def download_unpinned(name: str, version: str, folder: Path) -> str | None:
    """Store whatever sdist the index has as `<sha256>.sdist`, and return that hash."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, "sdist")
        if not _with_retries(name, version, None, partial):
            return None
        digest = file_digest(partial)
        partial.replace(folder / f"{digest}.sdist")
    return digest


def _with_retries(name: str, version: str, sha256: str | None, path: Path) -> bool:
    pauses = list(network.RETRY_PAUSES)
    while True:
        try:
            return _download(name, version, sha256, path)
        except requests.RequestException as error:
            if not pauses:
                reason = re.sub(r"//[^/@\s]+@", "//", str(error))  # an index URL may hold a token
                raise FetchFailed(
                    f"Could not download {name} {version}: {reason}",
                    "Check the network and your index, proxy and CA settings, then run again.",
                ) from None
            time.sleep(pauses.pop(0))


def _download(name: str, version: str, sha256: str | None, path: Path) -> bool:
    """False if the index has no such sdist."""
    endpoint = network.package_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT
    with pypi_simple.PyPISimple(endpoint) as index:
        try:
            files = index.get_project_page(name, timeout=TIMEOUT).packages
        except pypi_simple.NoSuchProjectError:
            return False
        sdists = [f for f in files if f.package_type == "sdist" and f.version == version]
        if sdists:
            sdist = max(sdists, key=lambda file: file.digests.get("sha256") == sha256)
            index.download_package(sdist, path, verify=False, timeout=TIMEOUT)
        return bool(sdists)
