"""Running uv with the user's ways to reach an index, but none of their choices of packages.

A lock decides those. Settings such as `torch-backend` and `exclude-newer` would contradict it.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tomli_w

from cuwheels.inputs.network import uv_configurations

_OF_NETWORK = re.compile(
    r"(default-|extra-|no-)?index(-.*)?|find-links|native-tls|system-certs|(allow-)?insecure-host"
    r"|keyring-provider|credentials-dir|(https?|no)-proxy|http-.*|request-timeout|offline"
    r"|concurrent-.*|lock-timeout|no-config|config-file"
)


@contextmanager
def network_settings_only() -> Iterator[dict[str, str]]:
    """Yield the environment for uv."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _OF_NETWORK.fullmatch(name[3:].lower().replace("_", "-"))
    }
    configurations = uv_configurations()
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
    kept = {key: value for key, value in table.items() if _OF_NETWORK.fullmatch(key)}
    if isinstance(table.get("pip"), dict):
        kept["pip"] = _network_keys(table["pip"])
    if isinstance(kept.get("index"), list):
        kept["index"] = [
            {key: value for key, value in index.items() if key != "exclude-newer"}
            for index in kept["index"]
        ]
    return kept


def _merged(stronger: Any, weaker: Any) -> Any:
    """As uv merges its files: lists are joined, and otherwise the stronger wins."""
    if isinstance(stronger, dict) and isinstance(weaker, dict):
        return weaker | {key: _merged(value, weaker.get(key)) for key, value in stronger.items()}
    is_list = isinstance(stronger, list) and isinstance(weaker, list)
    return stronger + weaker if is_list else stronger
