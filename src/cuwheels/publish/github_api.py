"""The few kinds of request that cuwheels makes of GitHub's REST API. Any failure is an OSError."""

import os
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import requests
from urllib3.util import Retry

from cuwheels.util import MIB

TIMEOUT = 300
ATTEMPTS = 5
SECONDS_BETWEEN_WRITES = 1.0  # as GitHub asks
REFUSALS = (requests.codes.forbidden, requests.codes.too_many)
BYTES = "application/octet-stream"


class GitHubError(OSError):
    def __init__(self, message: str, status: int | None = None, pause: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        """None if there was no answer."""
        self.pause = pause
        """The seconds to wait before trying again, or None if that cannot help."""


class GitHubApi:
    """One repository. An address is a whole URL, or a path below the repository's own."""

    def __init__(self, repository: str, token: str) -> None:
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        self._url = f"{api.rstrip('/')}/repos/{repository}"
        self._token = token
        self._session = requests.Session()
        self._session.auth = self._sign  # as a header, an entry in .netrc would replace it
        self._session.headers["Accept"] = "application/vnd.github+json"

    @cached_property
    def repository(self) -> Any:
        return self.request("GET", self._url).json()

    def get(self, address: str) -> Any:
        """Return the answer's JSON, or None if there is no such thing."""
        try:
            return self.request("GET", address).json()
        except GitHubError as error:
            if error.status == requests.codes.not_found:
                return None
            raise

    def get_pages(self, address: str) -> Iterator[Any]:
        """Yield the JSON of each page of a list, asking for it only when it is wanted."""
        response = self.request("GET", address, params={"per_page": 100})
        yield response.json()
        while "next" in response.links:
            response = self.request("GET", response.links["next"]["url"])
            yield response.json()

    def download(self, address: str) -> Iterator[bytes]:
        with self.request("GET", address, headers={"Accept": BYTES}, stream=True) as response:
            yield from response.iter_content(MIB)

    def request(self, method: str, address: str, **options: Any) -> requests.Response:
        """Send a request, and again if that may help. One that sends a file is never repeated."""
        for attempt in range(0 if "data" in options else ATTEMPTS - 1):
            try:
                return self._send(method, address, options)
            except GitHubError as error:
                may_have_posted = method == "POST" and error.status not in REFUSALS
                if error.pause is None or may_have_posted:
                    raise
                time.sleep(max(error.pause, SECONDS_BETWEEN_WRITES * 2**attempt))
        return self._send(method, address, options)

    def _send(self, method: str, address: str, options: dict[str, Any]) -> requests.Response:
        url = address if "://" in address else f"{self._url}/{address}"
        if method != "GET":
            time.sleep(SECONDS_BETWEEN_WRITES)
        try:
            response = self._session.request(method, url, timeout=TIMEOUT, **options)
        except requests.RequestException as error:
            raise GitHubError(self._hidden(str(error)), pause=SECONDS_BETWEEN_WRITES) from None
        if response.ok:
            return response
        message = self._hidden(f"{response.status_code} {response.text}")
        raise GitHubError(message, response.status_code, _pause_after(response))

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _hidden(self, text: str) -> str:
        return text.replace(self._token, "***")


def _pause_after(response: requests.Response) -> float | None:
    """Follow GitHub's rules for its rate limits. A server error is worth another try too."""
    headers = response.headers
    if "Retry-After" in headers:
        return Retry().parse_retry_after(headers["Retry-After"])
    is_refused = response.status_code in REFUSALS
    if is_refused and headers.get("X-RateLimit-Remaining") == "0":
        return max(0, float(headers.get("X-RateLimit-Reset", 0)) - time.time()) + 1
    is_limited = is_refused and re.search("(?i)rate limit|abuse", response.text)
    if is_limited or response.status_code == requests.codes.too_many:
        return 60
    if response.status_code >= 500:
        return SECONDS_BETWEEN_WRITES
    return None
