"""Reading a remote cache over plain HTTP(S), with no login: a web server, Hugging Face, GitHub."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import requests

from cuwheels.fetch.http import TIMEOUT, retried
from cuwheels.fetch.stores import Forbidden, release_asset
from cuwheels.util import MAX_CACHE_ENTRY, MIB, without_logins

CONNECTIONS_KEPT = 64


class StaticCopy:
    """A remote cache's directory on a web server. Any number of threads may read at once."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            adapter = requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS_KEPT)
            self._session.mount(scheme, adapter)
        self._redirects: dict[str, str] = {}
        self._ignores_range = False
        self._downloads: dict[str, IO[bytes]] = {}
        self._downloading: dict[str, threading.Lock] = {}

    def address(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str) -> bytes | None:
        return _requested(lambda: self._get(name))

    def read_part(self, name: str, offset: int, size: int) -> bytes | None:
        return _requested(lambda: self._get_part(name, offset, size))

    def close(self) -> None:
        """Give back the connections, and the disk space of whole packs. It can be used again."""
        self._session.close()
        while self._downloads:
            self._downloads.popitem()[1].close()

    def _get(self, name: str) -> bytes | None:
        with self._session.get(self.address(name), stream=True, timeout=TIMEOUT) as response:
            if not _is_found(response, name):
                return None
            return _body(response, MAX_CACHE_ENTRY)

    def _get_part(self, name: str, offset: int, size: int) -> bytes | None:
        if not self._ignores_range:
            with self._ask_for_range(name, offset, size) as response:
                if not _is_found(response, name):
                    return None
                if response.status_code == requests.codes.partial_content:
                    return _body(response, size)
            self._ignores_range = True
        file = self._whole(name)
        return os.pread(file.fileno(), size, offset) if file else None

    def _ask_for_range(self, name: str, offset: int, size: int) -> requests.Response:
        headers = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}

        def get(url: str) -> requests.Response:
            return self._session.get(url, headers=headers, stream=True, timeout=TIMEOUT)

        # Both services redirect to their storage, and limit how often they are asked. So that
        # address is used directly, until it expires.
        direct = self._redirects.get(name)
        if direct:
            with suppress(requests.RequestException):
                response = get(direct)
                if response.status_code == requests.codes.partial_content:
                    return response
                response.close()
            self._redirects.pop(name, None)
        response = get(self.address(name))
        if response.history and response.status_code == requests.codes.partial_content:
            self._remember_redirect(name)
        return response

    def _remember_redirect(self, name: str) -> None:
        """Ask with no range, since Hugging Face signs an address for the one that was asked."""
        with (
            suppress(requests.RequestException),
            self._session.get(self.address(name), stream=True, timeout=TIMEOUT) as whole,
        ):
            if whole.ok:
                self._redirects[name] = whole.url

    def _whole(self, name: str) -> IO[bytes] | None:
        """Download a pack once. Only lookups in the same pack wait for that."""
        with self._downloading.setdefault(name, threading.Lock()):
            if name not in self._downloads:
                url = self.address(name)
                with self._session.get(url, stream=True, timeout=TIMEOUT) as response:
                    if not _is_found(response, name):
                        return None
                    file = tempfile.TemporaryFile()  # noqa: SIM115 - kept until `close`
                    for block in response.iter_content(MIB):
                        file.write(block)
                        if file.tell() > MAX_CACHE_ENTRY:  # no pack is larger than that
                            break
                    file.flush()
                self._downloads[name] = file
            return self._downloads[name]


class HubRepository(StaticCopy):
    def __init__(self, repository: str) -> None:
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        super().__init__(f"{hub.rstrip('/')}/{repository}/resolve/main")


class GitHubReleases(StaticCopy):
    """By download addresses, since the API allows few requests with no login."""

    def __init__(self, repository: str) -> None:
        # The setting that `publish` goes by, so that both mean the same server.
        api = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        server = api.replace("://api.", "://").removesuffix("/api/v3")
        super().__init__(f"{server}/{repository}/releases/download")

    def address(self, name: str) -> str:
        return "/".join([self.url, *release_asset(name)])


def _requested(attempt: Callable[[], bytes | None]) -> bytes | None:
    try:
        return retried(attempt, on=requests.RequestException)
    except requests.RequestException as error:
        raise OSError(without_logins(str(error))) from None


def _is_found(response: requests.Response, name: str) -> bool:
    if response.status_code in (requests.codes.not_found, requests.codes.range_not_satisfiable):
        return False
    # The Hub answers 401 for a repository that is private or does not exist.
    if response.status_code in (requests.codes.forbidden, requests.codes.unauthorized):
        raise Forbidden(name)
    response.raise_for_status()
    return True


def _body(response: requests.Response, most: int) -> bytes:
    content = bytearray()
    for block in response.iter_content(MIB):
        content += block
        if len(content) > most:  # cut short, it counts as damaged
            break
    return bytes(content)
