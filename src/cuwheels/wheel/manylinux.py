"""What a wheel's tags promise: which Pythons take it, and how old a system it runs on."""

import re
from collections.abc import Set
from functools import cache

from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies
from packaging import tags
from packaging.version import Version

OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def suits_python(wheel_tags: Set[tags.Tag], python: str) -> bool:
    """Whether the tags suit a Python such as "3.12", or "3.13t" for a free-threaded one."""
    version = tuple(map(int, python.removesuffix("t").split(".")))
    abi = f"cp{python.replace('.', '')}"
    platforms = sorted({tag.platform for tag in wheel_tags}) or ["any"]
    usable = {*tags.cpython_tags(version, [abi], platforms)}
    usable |= {*tags.compatible_tags(version, abi.removesuffix("t"), platforms)}
    return bool(usable & wheel_tags)


def oldest_glibc(wheel_tags: Set[tags.Tag]) -> Version:
    """The oldest glibc on which an installer takes the wheel; 0 if its tags name none."""

    def of(platform: str) -> Version:
        numbered = re.match(r"manylinux_(\d+)_(\d+)_", platform)
        policy = platform.partition("_")[0]
        return Version(".".join(numbered.groups()) if numbered else OLD_MANYLINUX.get(policy, "0"))

    return min(of(tag.platform) for tag in wheel_tags)


def allows(policy: Policy, version: str) -> bool:
    family, _, number = version.partition("_")
    return family not in policy.symbol_versions or number in policy.symbol_versions[family]


@cache
def manylinux_policies(machine: str) -> WheelPolicies:
    return WheelPolicies(libc=Libc.GLIBC, arch=Architecture(machine))


def claimed_policy(wheel_tags: Set[tags.Tag], machine: str) -> Policy | None:
    """auditwheel's policy for the oldest system that the wheel's tags promise."""
    platforms = {tag.platform for tag in wheel_tags}
    manylinux = (p for p in manylinux_policies(machine) if p.symbol_versions)
    return max((p for p in manylinux if platforms & {p.name, *p.aliases}), default=None)
