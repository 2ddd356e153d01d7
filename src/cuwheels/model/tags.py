"""Wheel tags and environment markers: which Pythons and systems a wheel or requirement is for."""

import re
from collections.abc import Set

from packaging import tags
from packaging.markers import Marker
from packaging.version import Version

OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def python_number(python: str) -> str:
    """3.14, also for the free-threaded 3.14t. Markers and `requires-python` know only that."""
    return python.removesuffix("t")


def suits_python(wheel_tags: Set[tags.Tag], python: str) -> bool:
    """Whether the tags suit a Python such as "3.12", or "3.13t" for a free-threaded one."""
    version = tuple(map(int, python_number(python).split(".")))
    abi = f"cp{python.replace('.', '')}"
    platforms = sorted({tag.platform for tag in wheel_tags}) or ["any"]
    usable = {*tags.cpython_tags(version, [abi], platforms)}
    usable |= {*tags.compatible_tags(version, abi.removesuffix("t"), platforms)}
    return bool(usable & wheel_tags)


def oldest_glibc(wheel_tags: Set[tags.Tag]) -> Version:
    """The oldest glibc on which an installer takes the wheel; 0 if its tags name none."""
    return min(_glibc_of(tag.platform) for tag in wheel_tags)


def marker_holds(marker: Marker | None, python: str, machine: str) -> bool:
    """Evaluate a marker for Linux and the newest patch release of `python`, with no extra."""
    if marker is None:
        return True
    version = python_number(python)
    environment = {
        "python_version": version,
        "python_full_version": f"{version}.99",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
        "platform_machine": machine,
        "extra": "",
    }
    return marker.evaluate(environment)


def _glibc_of(platform: str) -> Version:
    numbered = re.match(r"manylinux_(\d+)_(\d+)_", platform)
    if numbered:
        return Version(".".join(numbered.groups()))
    return Version(OLD_MANYLINUX.get(platform.partition("_")[0], "0"))
