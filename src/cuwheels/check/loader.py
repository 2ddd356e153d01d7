"""A model of glibc's dynamic loader, in a Python process that has imported torch."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from cuwheels.wheel.device_code import Malformed
from cuwheels.wheel.elf import Binary, read_file

# The driver cannot be locked, so its symbols are known by their names.
DRIVER_SYMBOLS = {"libcuda.so.1": re.compile("cu[A-Z]"), "libnvidia-ml.so.1": re.compile("nvml")}
# `import torch` loads this, and the CUDA libraries behind it, into the global scope.
TORCH_GLOBALS = "libtorch_global_deps.so"


@dataclass(frozen=True, eq=False)
class Library:
    path: Path
    binary: Binary


@dataclass(frozen=True)
class SystemLibraries:
    """The libraries that a machine has outside its Python environment."""

    find: Callable[[str], Iterable[Library]]
    library_path: Sequence[str] = ()
    """LD_LIBRARY_PATH."""
    promised: Callable[[str], bool] = lambda name: False
    """Libraries that every user has, though our copy may be absent or lack a later version."""


@dataclass(frozen=True)
class LoadFailure:
    kind: Literal["library", "version", "symbol"]
    names: list[str]
    needed_by: Library
    provider: Library | None = None
    """The library that lacks the versions."""
    unseen: list[str] = field(default_factory=list)
    """Promised libraries that may well define the symbols."""


@dataclass(frozen=True)
class Load:
    libraries: list[Library]
    """The one that was asked for, then all that it needs."""
    failures: list[LoadFailure]


class Loader:
    def __init__(
        self,
        python: Library | None,
        loaded: Iterable[Path],
        system: SystemLibraries,
        files: Mapping[Path, Binary],
    ) -> None:
        """`files` count as being at their paths, such as where a wheel would be installed."""
        self._python = python
        self._system = system
        self._at_path: dict[Path, Library | None] = {p: Library(p, b) for p, b in files.items()}
        # A file such as libstdc++.so.6.0.30 is asked for as libstdc++.so.6.
        self._loaded = {name: path for path in loaded for name in _names_of(path)}

    def at(self, path: Path) -> Library | None:
        if path not in self._at_path:
            self._at_path[path] = library_at(path)
        return self._at_path[path]

    def loaded(self, name: str) -> Library | None:
        if name in self._loaded:
            return self.at(self._loaded[name])
        return None

    def load(self, library: Library, first: Sequence[Library] = ()) -> Load:
        """What dlopen with RTLD_NOW does, after `first` have been loaded with RTLD_GLOBAL.

        A program starts a process of its own, with neither Python nor torch in it.
        """
        in_python = not library.binary.is_program
        scope: dict[str, Library | None] = {}
        shared = list(self._global_scope) if in_python else []
        if in_python:
            shared += [found for each in first for found in self._map(each, scope, in_python)]
        mapped = self._map(library, scope, in_python)
        judged = [
            each
            for each in mapped
            if each is library or not (in_python and self.loaded(each.path.name) is each)
        ]
        failures = [failure for each in judged for failure in self._unmet(each, scope)]
        if not failures:  # otherwise the symbols would only repeat them
            providers = list(dict.fromkeys([*mapped, *shared]))
            undefined = (self._undefined(each, providers, scope) for each in judged)
            failures = list(filter(None, undefined))
        return Load(mapped, failures)

    @cached_property
    def _global_scope(self) -> list[Library]:
        scope: dict[str, Library | None] = {}
        roots = filter(None, [self._python, self.loaded(TORCH_GLOBALS)])
        return [each for root in roots for each in self._map(root, scope, in_python=True)]

    def _map(
        self, root: Library, scope: dict[str, Library | None], in_python: bool
    ) -> list[Library]:
        """Load `root` and what it needs, breadth first. `scope` gets the library for each name."""
        if root.binary.soname:
            scope.setdefault(root.binary.soname, root)
        chains = {root: [root, *filter(None, [self._python if in_python else None])]}
        mapped = [root]
        for library in mapped:
            for name in library.binary.needed:
                if not scope.get(name):
                    known = self.loaded(name) if in_python else None
                    scope[name] = known or self._search(name, chains[library])
                found = scope[name]
                if found and found not in chains:
                    chains[found] = [found, *chains[library]]
                    mapped.append(found)
        return mapped

    def _search(self, name: str, chain: list[Library]) -> Library | None:
        """Find a library. An RPATH is inherited down the chain; a RUNPATH turns that off."""
        asking = chain[0]
        if "/" in name:
            paths = _located([name], asking)
            system = []
        else:
            inherited = [each for each in chain if not each.binary.has_runpath]
            directories = [f for each in inherited for f in _located(each.binary.rpath, each)]
            from_variable = _located(self._system.library_path, asking)
            if asking.binary.has_runpath:
                directories = [*from_variable, *_located(asking.binary.rpath, asking)]
            else:
                directories += from_variable
            paths = [directory / name for directory in directories]
            system = list(self._system.find(name))
        found = filter(None, [*map(self.at, paths), *system])
        return next((f for f in found if f.binary.machine == asking.binary.machine), None)

    def _unmet(self, library: Library, scope: dict[str, Library | None]) -> Iterator[LoadFailure]:
        binary = library.binary
        absent = [name for name in binary.needed if not scope[name]]
        missing = [n for n in absent if n not in DRIVER_SYMBOLS and not self._system.promised(n)]
        if missing:
            yield LoadFailure("library", missing, library)
        for name, versions in binary.version_needs.items():
            provider = scope.get(name)
            # A library with no versions at all only draws a warning.
            if provider and provider.binary.versions and not self._system.promised(name):
                lacking = sorted(versions - provider.binary.versions)
                if lacking:
                    yield LoadFailure("version", lacking, library, provider)

    def _undefined(
        self, library: Library, providers: list[Library], scope: dict[str, Library | None]
    ) -> LoadFailure | None:
        binary = library.binary
        # A version that our copy of a promised library lacks cannot be checked here.
        vouched: set[str] = set()
        for name, versions in binary.version_needs.items():
            if self._system.promised(name):
                ours = scope.get(name)
                known = ours.binary.versions if ours else frozenset()
                vouched |= versions - known
        absent = [name for name, found in scope.items() if not found]
        drivers = [DRIVER_SYMBOLS[name] for name in absent if name in DRIVER_SYMBOLS]
        undefined = [
            symbol
            for symbol, version in sorted(binary.imports.items())
            if version not in vouched
            and not any(provider.binary.defines(symbol, version) for provider in providers)
            and not any(pattern.match(symbol) for pattern in drivers)
        ]
        unseen = [name for name in absent if name not in DRIVER_SYMBOLS]
        if not undefined:
            return None
        return LoadFailure("symbol", undefined, library, unseen=unseen)


def library_at(path: Path) -> Library | None:
    with suppress(OSError, Malformed):
        binary = read_file(path)
        if binary:
            return Library(path, binary)
    return None


def _located(entries: Iterable[str], library: Library) -> list[Path]:
    """Expand RPATH entries. A relative one depends on the working directory, so is dropped."""
    origin = str(library.path.parent)
    texts = (entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries)
    return [Path(os.path.normpath(text)) for text in texts if text.startswith("/")]


def _names_of(path: Path) -> list[str]:
    stem, so, version = path.name.partition(".so")
    numbers = version.split(".")
    return [
        stem + so + ".".join(numbers[:n]) for n in range(min(2, len(numbers)), len(numbers) + 1)
    ]
