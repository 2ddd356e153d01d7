"""Finding libraries and symbols as the dynamic loader would, once torch has been imported."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cuwheels.binary.elf import Binary, read_file
from cuwheels.binary.fatbin import Malformed
from cuwheels.doctor.packages import Package
from cuwheels.doctor.running import output_of
from cuwheels.verify.linking import SYSTEM_FOLDERS, TORCH_GLOBALS


@dataclass(frozen=True)
class Library:
    path: Path
    binary: Binary

    def defines(self, version: str) -> bool:
        return version in self.binary.exports or version in self.binary.exports.values()


class Loader:
    def __init__(self, python: Path, loaded: list[Path], packages: Iterable[Package]) -> None:
        self._python = python
        # A wheel's files count as being where they would be installed.
        self._read: dict[Path, Binary | None] = {
            package.root / binary.path: binary
            for package in packages
            for binary in package.libraries
        }
        # A file such as libstdc++.so.6.0.30 is asked for as libstdc++.so.6.
        self._loaded = {name: path for path in loaded for name in _names_of(path)}

    def loaded(self, name: str) -> Library | None:
        return self._at(self._loaded[name]) if name in self._loaded else None

    def closure(self, library: Library, package: Package) -> dict[str, Library | None]:
        """Every library that it needs, directly or not; None for one that is not found."""
        found: dict[str, Library | None] = {}
        own = {Path(binary.path).name: package.root / binary.path for binary in package.libraries}
        pending = [(name, [library]) for name in library.binary.needed]
        while pending:
            name, parents = pending.pop(0)
            if name not in found:
                # A package may load a library of its own first, by its path.
                found[name] = next_one = self._find(name, parents) or self._at(own.get(name))
                if next_one:
                    pending += [(needed, [next_one, *parents]) for needed in next_one.binary.needed]
        return found

    @cached_property
    def everywhere(self) -> list[Binary]:
        """The libraries whose symbols any other may use without naming them."""
        nothing = Package("", "", Path(), (), (), ())
        roots = list(filter(None, [self._at(self._python.resolve()), self.loaded(TORCH_GLOBALS)]))
        needed = [each for root in roots for each in self.closure(root, nothing).values() if each]
        return [library.binary for library in (*roots, *needed)]

    def _find(self, name: str, parents: list[Library]) -> Library | None:
        if library := self.loaded(name):
            return library
        folders = [
            entry.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(parent.path.parent))
            for parent in (*parents, *filter(None, [self._at(self._python.resolve())]))
            for entry in parent.binary.rpath
        ]
        folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        paths = [Path(os.path.normpath(folder), name) for folder in folders]
        paths += [*self._system.get(name, []), *(Path(folder, name) for folder in SYSTEM_FOLDERS)]
        machine = parents[0].binary.machine
        return next((f for f in map(self._at, paths) if f and f.binary.machine == machine), None)

    def _at(self, path: Path | None) -> Library | None:
        if path and path not in self._read:
            self._read[path] = None
            with suppress(OSError, Malformed):
                self._read[path] = read_file(path)
        binary = self._read[path] if path else None
        return Library(path, binary) if path and binary else None

    @cached_property
    def _system(self) -> dict[str, list[Path]]:
        paths: dict[str, list[Path]] = {}
        if ldconfig := shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}"):
            listed = output_of(ldconfig, "-p")
            for name, path in re.findall(r"^\s+(\S+) .* => (.+)$", listed, re.MULTILINE):
                paths.setdefault(name, []).append(Path(path))
        return paths


def _names_of(path: Path) -> list[str]:
    stem, so, version = path.name.partition(".so")
    numbers = version.split(".")
    return [
        stem + so + ".".join(numbers[:n]) for n in range(min(2, len(numbers)), len(numbers) + 1)
    ]
