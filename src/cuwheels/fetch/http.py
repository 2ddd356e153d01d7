"""The one downloader, and the one policy for retrying what the network breaks.

The network's libraries are imported where they are used, so that `plan` starts quickly.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from cuwheels.context import Events
from cuwheels.errors import FetchFailed
from cuwheels.fetch.settings import package_index
from cuwheels.model.base import as_version
from cuwheels.util import MIB, file_digest, without_logins

if TYPE_CHECKING:
    import pypi_simple

TIMEOUT = 60
RETRY_PAUSES = (0.5, 2.0, 8.0)
# A bucket that may not be listed answers 403 for a file that it lacks.
NO_SUCH_FILE = (403, 404, 410)
T = TypeVar("T")


def retried(attempt: Callable[[], T], on: type[Exception]) -> T:
    """Call `attempt` until it works. urllib3's Retry covers neither git nor a cut download."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        stop=tenacity.stop_after_attempt(len(RETRY_PAUSES) + 1),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, (*RETRY_PAUSES, 0))),
        reraise=True,
    )(attempt)


def download(url: str, path: Path, description: str, events: Events | None = None) -> str:
    """Copy an http(s) or file URL to `path`, and return its sha256. Errors use `description`."""
    import requests

    def attempt() -> None:
        with requests.get(url, stream=True, timeout=TIMEOUT) as response, path.open("wb") as file:
            response.raise_for_status()
            size = response.headers.get("Content-Length", "")
            for chunk in response.iter_content(MIB):
                file.write(chunk)
                if events:
                    events.download(
                        description, file.tell(), int(size) if size.isdecimal() else None
                    )

    if url.startswith("file:"):
        shutil.copyfile(local_path(url), path)
    else:
        _requested(description, attempt)
    return file_digest(path)


def read_url(url: str, description: str) -> bytes | None:
    """Read a small file, or return None if there is none."""
    import requests

    if url.startswith("file:"):
        if not local_path(url).exists():
            return None
        return local_path(url).read_bytes()

    def attempt() -> bytes | None:
        response = requests.get(url, timeout=TIMEOUT)
        if response.status_code in NO_SUCH_FILE:
            return None
        response.raise_for_status()
        return response.content

    return _requested(description, attempt)


def local_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def project_files(
    name: str, kind: str | None, index_url: str | None = None
) -> "list[pypi_simple.DistributionPackage]":
    """The "sdist" or "wheel" files, or all, that an index lists; by default, the user's index."""
    import pypi_simple
    import requests

    url = index_url or package_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT

    def attempt() -> list[pypi_simple.DistributionPackage]:
        try:
            return index.get_project_page(name, timeout=TIMEOUT).packages
        except requests.HTTPError as error:
            # An index in a bucket, as PyTorch's is, answers so for a project that it lacks.
            if index_url and error.response.status_code == requests.codes.forbidden:
                return []
            raise

    with pypi_simple.PyPISimple(url) as index, suppress(pypi_simple.NoSuchProjectError):
        return [file for file in _requested(name, attempt) if kind in (None, file.package_type)]
    return []


def released_versions(project: str, kind: str | None = None) -> list[str]:
    return [str(file.version) for file in project_files(project, kind) if not file.is_yanked]


def newest_of(texts: Iterable[str]) -> str | None:
    """The newest release, or else the newest pre-release. Other texts are ignored."""
    versions = {text: version for text in texts if (version := as_version(text))}
    return max(versions, key=lambda t: (not versions[t].is_prerelease, versions[t]), default=None)


def _requested(description: str, attempt: Callable[[], T]) -> T:
    import requests

    try:
        return retried(attempt, on=requests.RequestException)
    except requests.RequestException as error:
        raise FetchFailed(
            f"Could not download {description}: {without_logins(str(error))}",
            "Check the network and your index, proxy and CA settings, then run again.",
        ) from None
