"""A wheel's platform and Python tags are true of its binaries, and suit the environment."""

import re
from collections.abc import Iterator, Set

import abi3info
from abi3info.models import PyVersion, Symbol
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from cuwheels.check.distribution import Distribution
from cuwheels.check.target_env import TargetEnv
from cuwheels.check.user_target import UserTarget
from cuwheels.model.findings import Code, Finding
from cuwheels.model.platforms import platform_named, tags_for_machine
from cuwheels.model.tags import oldest_glibc, python_number, suits_python
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.manylinux import allows, claimed_policy


def check_platform_tag(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    policy = claimed_policy(dist.tags, env.machine)
    platform = platform_named(f"linux-{env.machine}")
    if policy is None:
        if dist.libraries:
            claimed = ", ".join(sorted({tag.platform for tag in dist.tags}))
            message = f"{dist.name} is tagged {claimed}, which is no {env.machine} manylinux tag."
            yield Finding(Code.GLIBC, message, env.fix_for(dist))
        return
    for binary in dist.libraries:
        where = f"{dist.name}: {binary.path}"
        if binary.machine != platform.elf_machine:
            yield Finding(Code.PYTHON_TAG, f"{where} is for {binary.machine}.", env.fix_for(dist))
        elif binary.page_size and binary.page_size < platform.largest_page:
            yield Finding(
                Code.PAGE_SIZE,
                f"{where} does not load with pages of {platform.largest_page // 1024} KiB.",
                f"Link it with -Wl,-z,max-page-size={platform.largest_page}.",
            )
        if binary.isa_level > 1:
            level = f"{platform.isa_level_prefix}{binary.isa_level}"
            message = f"{where} needs {level}, which not every processor has."
            yield Finding(Code.CPU_FEATURES, message, "Build it without that -march.")
        for library, versions in binary.version_needs.items():
            too_new = [version for version in sorted(versions) if not allows(policy, version)]
            if too_new and library in policy.whitelist:
                yield Finding(
                    system_code(library),
                    f"{where} needs {', '.join(too_new)}, which {policy.name} does not allow.",
                    "Link it with the stack's own compiler and sysroot.",
                )
        for library in policy.blacklist.keys() & set(binary.needed):
            banned = sorted(policy.blacklist[library] & binary.imports.keys())
            if banned:
                message = f"{where} uses {', '.join(banned)}, which {policy.name} does not allow."
                yield Finding(Code.GLIBC, message, f"Link {library} statically.")


def check_python_tag(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    if not suits_python(dist.tags, env.python):
        message = f"{dist.path.name} cannot be installed on Python {env.python}."
        yield Finding(Code.PYTHON_TAG, message, "Pass the wheel's own Python as --python.")
    for binary in dist.libraries:
        for problem in sorted({p for tag in dist.tags for p in _broken_promises(binary, tag)}):
            yield Finding(
                Code.PYTHON_TAG,
                f"{dist.name}: {binary.path} {problem}.",
                "Tag the wheel for the one Python that it was built with.",
            )


def check_installable(dist: Distribution, env: UserTarget) -> Iterator[Finding]:
    why = why_not_installable(dist.tags, env)
    if why:
        yield Finding(why[0], f"{dist.name} is {why[1]}.", env.fix_for(dist))
    elif not _allows_python(dist.requires_python, env.python):
        message = f"{dist.name} requires Python {dist.requires_python}, not {env.python}."
        yield Finding(Code.PYTHON_TAG, message, "Take another release of it, or another Python.")


def why_not_installable(tags: Set[Tag], env: UserTarget) -> tuple[Code, str] | None:
    """Why a user's installer would refuse a wheel with these tags, if it would."""
    for_machine = tags_for_machine(tags, env.machine)
    glibc = env.user.glibc
    if not suits_python(for_machine, env.python):
        listed = ", ".join(sorted(map(str, tags)))
        return Code.PYTHON_TAG, f"for {listed}, not Python {env.python} on {env.machine}"
    oldest = oldest_glibc(for_machine)
    if glibc and oldest > Version(glibc):
        return Code.GLIBC, f"for glibc {oldest} or later, and this system has {glibc}"
    return None


def system_code(library: str) -> Code:
    """The finding for a symbol version that this library of the system lacks."""
    if library.startswith(("libstdc++", "libgcc_s")):
        return Code.LIBSTDCXX
    return Code.GLIBC


def _allows_python(requires_python: str, python: str) -> bool:
    """Whether its first or a late patch release is allowed. pip ignores what it cannot parse."""
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    return any(f"{python_number(python)}.{patch}" in allowed for patch in (0, 99))


def _broken_promises(binary: Binary, tag: Tag) -> Iterator[str]:
    python_symbols = sorted(name for name in binary.imports if name.startswith(("Py", "_Py")))
    is_module = any(name.startswith("PyInit_") for name in binary.exports)
    named_for = re.search(r"\.cpython-(\d+t?)-", binary.path)
    if is_module and named_for and tag.abi != f"cp{named_for[1]}":
        yield f"can only be imported by cp{named_for[1]}, but the wheel's ABI tag is {tag.abi}"
    if tag.abi == "none" and python_symbols:
        yield f"calls {python_symbols[0]}, but the ABI tag 'none' says that it never calls Python"
    oldest = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    if tag.abi == "abi3" and oldest:
        floor = PyVersion(major=3, minor=int(oldest[1]))
        unstable = [name for name in python_symbols if not _is_stable(name, floor)]
        if unstable:
            yield f"uses {', '.join(unstable[:3])}, outside the stable ABI of Python {floor}"


def _is_stable(name: str, floor: PyVersion) -> bool:
    known = abi3info.FUNCTIONS.get(Symbol(name)) or abi3info.DATAS.get(Symbol(name))
    return known is not None and known.added <= floor
