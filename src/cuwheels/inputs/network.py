"""The user's index, proxy and CA settings, made to apply to every client we use."""

import configparser
import os
import re
import sys
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import requests

from cuwheels.errors import FetchFailed

T = TypeVar("T")

RETRY_PAUSES = (0.5, 2.0, 8.0)
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def share_settings() -> None:
    """Export a CA bundle or proxy given to one tool, so that uv, rattler and git use it too."""
    bundle = next(filter(None, map(os.environ.get, CA_VARIABLES)), None) or _pip_setting("cert")
    if bundle:
        for name in (*CA_VARIABLES, "GIT_SSL_CAINFO"):
            os.environ.setdefault(name, bundle)
    proxy = _pip_setting("proxy")
    if proxy and not any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ):
        os.environ.update(http_proxy=proxy, https_proxy=proxy)


def package_index() -> str | None:
    """The index that the user has put in PyPI's place, for uv or else for pip."""
    return (
        os.environ.get("UV_DEFAULT_INDEX")
        or os.environ.get("UV_INDEX_URL")
        or os.environ.get("PIP_INDEX_URL")
        or _uv_default_index()
        or _pip_setting("index-url")
    )


def retried(what: str, attempt: Callable[[], T]) -> T:
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return attempt()
        except requests.RequestException as error:
            if not pauses:
                raise FetchFailed(
                    f"Could not download {what}: {without_logins(str(error))}",
                    "Check the network and your index, proxy and CA settings, then run again.",
                ) from None
            time.sleep(pauses.pop(0))


def without_logins(text: str) -> str:
    """A URL may hold a token."""
    return re.sub(r"//[^/@\s]+@", "//", text)


def _config_folders() -> list[Path]:
    """From the weakest to the strongest."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return [*map(Path, system), Path("/etc"), Path(user)]


def _pip_setting(name: str) -> str | None:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return None
    *system, user = (folder / "pip/pip.conf" for folder in _config_folders())
    files = [*system, Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([*files, Path(sys.prefix, "pip.conf"), *([chosen] if chosen else [])])
    except (configparser.Error, UnicodeDecodeError):
        return None  # pip cannot use such a file either
    return config.get("install", name, fallback=None) or config.get("global", name, fallback=None)


def uv_configurations() -> list[dict[str, Any]]:
    """The user's uv.toml files, the strongest first."""
    chosen = os.environ.get("UV_CONFIG_FILE")
    usual = [folder / "uv/uv.toml" for folder in reversed(_config_folders())]
    if not chosen and os.environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        return []
    found = []
    for path in [Path(chosen)] if chosen else usual:
        with suppress(OSError, ValueError):  # uv reports a broken file itself
            found.append(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    return found


def _uv_default_index() -> str | None:
    for config in uv_configurations():
        urls = [index.get("url") for index in config.get("index", []) if index.get("default")]
        urls += [config.get("pip", {}).get("index-url"), config.get("index-url")]
        if url := next(filter(None, urls), None):
            return str(url)
    return None
