"""The loader of a stack's locked environment. Nothing of this machine's system is in it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from auditwheel.policy import Policy

from cuwheels.binary.elf import Binary
from cuwheels.binary.loader import Library, Loader, System, library_at
from cuwheels.inputs.toolchain import GCC_PREFIX, loaded_by_torch
from cuwheels.verify.tags import allows

SYSTEM_FOLDERS = (f"{GCC_PREFIX.rstrip('-')}/sysroot/lib64", "lib")


def locked_loader(
    prefix: Path, system_prefix: Path, policy: Policy, files: Mapping[Path, Binary]
) -> Loader:
    """Users have the policy's libraries and the packages', but not those of our conda Python."""

    def is_promised(name: str) -> bool:
        return name in policy.whitelist or name.startswith("ld-linux")

    @cache
    def find(name: str) -> list[Library]:
        paths = [system_prefix / folder / name for folder in SYSTEM_FOLDERS if is_promised(name)]
        return list(_as_old_as(policy, paths))[:1]

    python = library_at(prefix / "bin/python")
    python = python and replace(python, binary=replace(python.binary, rpath=()))
    loaded = [path for path in loaded_by_torch(prefix) if "site-packages" in path.parts]
    return Loader(python, loaded, System(find, promised=is_promised), files)


def _as_old_as(policy: Policy, paths: list[Path]) -> Iterator[Library]:
    """A reference with no version must not bind to a symbol that the oldest system lacks."""
    for library in filter(None, map(library_at, paths)):
        binary = library.binary
        too_new = {
            name
            for name, versions in binary.exports.items()
            if not any(allows(policy, version or "") for version in versions)
        }
        # Its own needs are the system's business.
        yield Library(
            library.path, replace(binary, hidden=binary.hidden | too_new, imports={}, rpath=())
        )
