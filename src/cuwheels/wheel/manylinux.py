"""The manylinux policies, as auditwheel defines them."""

from collections.abc import Set
from functools import cache

from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies
from packaging import tags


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
