"""Downloading an sdist from the user's package index, by its hash."""

import re
import time
from pathlib import Path

import pypi_simple
import requests

from cuwheels.errors import FetchFailed
from cuwheels.files import atomic_path, file_digest
from cuwheels.inputs import network

TIMEOUT = 60


def download_sdist(name: str, version: str, sha256: str, destination: Path) -> None:
    for pause in (*network.RETRY_PAUSES, None):
        try:
            return _download(name, version, sha256, destination)
        except requests.RequestException as error:
            if pause is None:
                reason = re.sub(r"//[^/@\s]+@", "//", str(error))  # an index URL may hold a token
                raise FetchFailed(
                    f"Could not download {name} {version}: {reason}",
                    "Check the network and your index, proxy and CA settings, then run again.",
                ) from None
            time.sleep(pause)
    return None


def _download(name: str, version: str, sha256: str, destination: Path) -> None:
    with pypi_simple.PyPISimple(
        network.package_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT
    ) as index:
        try:
            files = index.get_project_page(name, timeout=TIMEOUT).packages
        except pypi_simple.NoSuchProjectError:
            files = []
        sdists = [f for f in files if f.package_type == "sdist" and f.version == version]
        if not sdists:
            raise FetchFailed(
                f"The package index has no sdist of {name} {version}.",
                "Check the recipe's name and version, and your index settings.",
            )
        sdist = max(sdists, key=lambda file: file.digests.get("sha256") == sha256)
        with atomic_path(destination) as partial:
            index.download_package(sdist, partial, verify=False, timeout=TIMEOUT)
            if (actual := file_digest(partial)) != sha256:
                raise FetchFailed(
                    f"{sdist.filename} has sha256 {actual}, but the recipe pins {sha256}.",
                    "If the pin is right, the index served another file: do not build from it.",
                )
