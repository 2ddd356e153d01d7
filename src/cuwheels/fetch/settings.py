"""The user's index, proxy and CA settings, made to apply to every client that we use."""

import configparser
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_UV_NETWORK_SETTING = re.compile(
    r"(default-|extra-|no-)?index(-.*)?|find-links|native-tls|system-certs|(allow-)?insecure-host"
    r"|keyring-provider|credentials-dir|(https?|no)-proxy|http-.*|request-timeout|offline"
    r"|concurrent-.*|lock-timeout|no-config|config-file"
)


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


def _config_dirs() -> list[Path]:
    """The directories of configuration files, from the weakest to the strongest."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return [*map(Path, system), Path("/etc"), Path(user)]


def _pip_setting(name: str) -> str | None:
    value = os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
    if value:
        return value
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return None
    *system, user = (directory / "pip/pip.conf" for directory in _config_dirs())
    files = [*system, Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([*files, Path(sys.prefix, "pip.conf"), *([chosen] if chosen else [])])
    except (configparser.Error, UnicodeDecodeError):
        return None  # pip cannot use such a file either
    return config.get("install", name, fallback=None) or config.get("global", name, fallback=None)


def _uv_configurations() -> list[dict[str, Any]]:
    """The user's uv.toml files, the strongest first."""
    chosen = os.environ.get("UV_CONFIG_FILE")
    usual = [directory / "uv/uv.toml" for directory in reversed(_config_dirs())]
    if not chosen and os.environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        return []
    found = []
    for path in [Path(chosen)] if chosen else usual:
        with suppress(OSError, ValueError):  # uv reports a broken file itself
            found.append(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    return found


def _uv_default_index() -> str | None:
    for config in _uv_configurations():
        urls = [index.get("url") for index in config.get("index", []) if index.get("default")]
        urls += [config.get("pip", {}).get("index-url"), config.get("index-url")]
        url = next(filter(None, urls), None)
        if url:
            return str(url)
    return None


@contextmanager
def uv_network_settings() -> Iterator[dict[str, str]]:
    """Yield an environment in which uv has the user's network settings and no others.

    A lock chooses the packages. Settings such as `exclude-newer` would contradict it.
    """
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_")
        or _UV_NETWORK_SETTING.fullmatch(name[3:].lower().replace("_", "-"))
    }
    configurations = _uv_configurations()
    kept = list(map(_network_keys, configurations))
    if kept == configurations:
        yield env
        return
    merged: dict[str, Any] = {}
    for configuration in kept:
        merged = _merged(merged, configuration)
    with tempfile.NamedTemporaryFile(suffix=".toml") as file:
        tomli_w.dump(merged, file)
        file.flush()
        yield env | {"UV_CONFIG_FILE": file.name}


def _network_keys(table: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if _UV_NETWORK_SETTING.fullmatch(key)}
    if isinstance(table.get("pip"), dict):
        kept["pip"] = _network_keys(table["pip"])
    if isinstance(kept.get("index"), list):
        kept["index"] = [
            {key: value for key, value in index.items() if key != "exclude-newer"}
            for index in kept["index"]
        ]
    return kept


def _merged(stronger: Any, weaker: Any) -> Any:
    """Merge two settings as uv does: lists are joined, and otherwise the stronger wins."""
    if isinstance(stronger, dict) and isinstance(weaker, dict):
        return weaker | {key: _merged(value, weaker.get(key)) for key, value in stronger.items()}
    is_list = isinstance(stronger, list) and isinstance(weaker, list)
    return stronger + weaker if is_list else stronger
