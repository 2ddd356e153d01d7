"""The wheel's platform and Python tags are true of its binaries."""

import re
from collections.abc import Iterator, Set
from functools import cache

import abi3info
from abi3info.models import PyVersion, Symbol
from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies
from packaging import tags
from packaging.version import Version

from cuwheels.binary.elf import Binary
from cuwheels.diagnose.findings import Finding
from cuwheels.verify.subject import Subject

OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


@cache
def manylinux_policies() -> WheelPolicies:
    return WheelPolicies(libc=Libc.GLIBC, arch=Architecture.x86_64)


def claimed_policy(subject: Subject) -> Policy | None:
    """auditwheel's policy for the oldest system that the wheel's tags promise."""
    platforms = {tag.platform for tag in subject.tags}
    manylinux = (p for p in manylinux_policies() if p.symbol_versions)
    return max((p for p in manylinux if platforms & {p.name, *p.aliases}), default=None)


def allows(policy: Policy, version: str) -> bool:
    family, _, number = version.partition("_")
    return family not in policy.symbol_versions or number in policy.symbol_versions[family]


def oldest_glibc(wheel_tags: Set[tags.Tag]) -> Version:
    """On which an installer takes the wheel; 0 if its tags name none."""

    def of(platform: str) -> Version:
        numbered = re.match(r"manylinux_(\d+)_(\d+)_", platform)
        policy = platform.partition("_")[0]
        return Version(".".join(numbered.groups()) if numbered else OLD_MANYLINUX.get(policy, "0"))

    return min(of(tag.platform) for tag in wheel_tags)


def system_code(library: str) -> str:
    """The finding for a symbol version that this library of the system lacks."""
    return "libstdcxx" if library.startswith(("libstdc++", "libgcc_s")) else "glibc"


def check_platform(subject: Subject) -> Iterator[Finding]:
    policy = claimed_policy(subject)
    if subject.libraries and policy is None:
        platforms = ", ".join(sorted({tag.platform for tag in subject.tags}))
        message = f"{subject.name} is tagged {platforms}, which is no x86_64 manylinux tag."
        yield Finding("glibc", message, subject.rebuild)
    for binary in subject.libraries if policy else ():
        assert policy
        where = f"{subject.name}: {binary.path}"
        if binary.machine != "EM_X86_64":
            yield Finding("python-tag", f"{where} is for {binary.machine}.", subject.rebuild)
        if binary.isa_level > 1:
            message = f"{where} needs x86-64-v{binary.isa_level}, which not every processor has."
            yield Finding("cpu-features", message, "Build it without that -march.")
        for library, versions in binary.version_needs.items():
            too_new = [version for version in sorted(versions) if not allows(policy, version)]
            if too_new and library in policy.whitelist:
                yield Finding(
                    system_code(library),
                    f"{where} needs {', '.join(too_new)}, which {policy.name} does not allow.",
                    "Link it with the stack's own compiler and sysroot.",
                )
        for library in policy.blacklist.keys() & set(binary.needed):
            if banned := sorted(policy.blacklist[library] & binary.imports.keys()):
                message = f"{where} uses {', '.join(banned)}, which {policy.name} does not allow."
                yield Finding("glibc", message, f"Link {library} statically.")


def suits_python(wheel_tags: Set[tags.Tag], python: str) -> bool:
    """`python` is such as "3.12", or "3.13t" for a free-threaded one."""
    version = tuple(map(int, python.removesuffix("t").split(".")))
    abi = f"cp{python.replace('.', '')}"
    platforms = sorted({tag.platform for tag in wheel_tags}) or ["any"]
    usable = {*tags.cpython_tags(version, [abi], platforms)}
    usable |= {*tags.compatible_tags(version, abi.removesuffix("t"), platforms)}
    return bool(usable & wheel_tags)


def check_python(subject: Subject, python: str) -> Iterator[Finding]:
    if not suits_python(subject.tags, python):
        message = f"{subject.path.name} cannot be installed on Python {python}."
        yield Finding("python-tag", message, "Pass the wheel's own Python as --python.")
    for binary in subject.libraries:
        for problem in sorted({p for tag in subject.tags for p in _broken_promises(binary, tag)}):
            yield Finding(
                "python-tag",
                f"{subject.name}: {binary.path} {problem}.",
                "Tag the wheel for the one Python that it was built with.",
            )


def _broken_promises(binary: Binary, tag: tags.Tag) -> Iterator[str]:
    python_symbols = sorted(name for name in binary.imports if name.startswith(("Py", "_Py")))
    is_module = any(name.startswith("PyInit_") for name in binary.exports)
    named_for = re.search(r"\.cpython-(\d+t?)-", binary.path)
    if is_module and named_for and tag.abi != f"cp{named_for[1]}":
        yield f"can only be imported by cp{named_for[1]}, but the wheel's ABI tag is {tag.abi}"
    if tag.abi == "none" and python_symbols:
        yield f"calls {python_symbols[0]}, but the ABI tag 'none' says that it never calls Python"
    if tag.abi == "abi3" and (oldest := re.fullmatch(r"cp3(\d+)", tag.interpreter)):
        floor = PyVersion(major=3, minor=int(oldest[1]))
        if unstable := [name for name in python_symbols if not _is_stable(name, floor)]:
            yield f"uses {', '.join(unstable[:3])}, outside the stable ABI of Python {floor}"


def _is_stable(name: str, floor: PyVersion) -> bool:
    known = abi3info.FUNCTIONS.get(Symbol(name)) or abi3info.DATAS.get(Symbol(name))
    return known is not None and known.added <= floor
