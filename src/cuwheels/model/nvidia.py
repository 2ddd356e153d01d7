"""NVIDIA's pip packages, and the versions of them that torch pins, from `nvidia.toml`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


@dataclass(frozen=True)
class NvidiaPackage:
    name: str
    directory: str
    soname: int | None = None
    major: int | None = None

    @property
    def requirement(self) -> str:
        """Any version with this soname."""
        return f"{self.name}=={self.major or self.soname}.*"


@dataclass(frozen=True)
class Component:
    """A library such as cuBLAS, with its package for each CUDA major."""

    title: str
    packages: Mapping[int, NvidiaPackage]
    libraries: Sequence[str] = ()
    symbols: Sequence[str] = ()
    headers: Sequence[str] = ()

    def packages_with(self, library: str) -> dict[int, NvidiaPackage]:
        """Those that hold a file such as libcufft.so.11, whose number need not be CUDA's."""
        number = library.partition(".so.")[2].partition(".")[0]
        return {cuda: each for cuda, each in self.packages.items() if str(each.soname) == number}


@dataclass(frozen=True)
class Omission:
    """A version whose libraries load one that it does not hold."""

    names: Sequence[str]
    version: str
    library: str
    fixed_in: str


def component_of_library(library: str) -> Component | None:
    stem = library.partition(".so")[0]
    for component in components():
        if any(fnmatchcase(stem, pattern) for pattern in component.libraries):
            return component
    return None


def component_of_symbol(symbol: str) -> Component | None:
    """The longest prefix decides, since cusparseLt is no part of cusparse."""
    prefixes = {prefix: each for each in components() for prefix in each.symbols}
    for prefix in sorted(prefixes, key=len, reverse=True):
        if re.match(_symbol_pattern(prefix), symbol):
            return prefixes[prefix]
    return None


def component_of_header(header: str) -> Component | None:
    return next((each for each in components() if header.startswith(tuple(each.headers))), None)


def name_patterns() -> dict[str, str]:
    """Regular expressions for the name of any library, symbol and header in the table."""
    libraries = [name.replace("*", r"\w*") for each in components() for name in each.libraries]
    symbols = [_symbol_pattern(prefix) for each in components() for prefix in each.symbols]
    headers = [re.escape(prefix) for each in components() for prefix in each.headers]
    return {
        "stem": f"(?:{'|'.join(libraries)})",
        "library": rf"(?:{'|'.join(libraries)})\.so\.\d[.\d]*",
        "symbol": rf"(?:{'|'.join(symbols)})\w*",
        "header": rf"(?:{'|'.join(headers)})[\w/.]*",
    }


def first_version_with(symbol: str) -> Requirement | None:
    for prefix, requirement in _data()["first_version"].items():
        if symbol.startswith(prefix):
            return Requirement(requirement)
    return None


def release_without(name: str, package: str, torch: str | None) -> str | None:
    """A release of `package` that does not need this library or symbol, and suits this torch."""
    for row in _data()["alternative"]:
        if package in row["packages"] and name.startswith(row["without"]):
            if "torch" not in row or (torch and torch in SpecifierSet(row["torch"])):
                return str(row["release"])
            if not torch:
                return f"{row['release']} (for torch{row['torch']})"
    return None


def omissions() -> list[Omission]:
    return [Omission(**row) for row in _data()["omission"]]


def torch_releases() -> list[str]:
    """Those whose pins are known, the oldest first."""
    return [release for row in _data()["torch"] for release in row["releases"]]


def torch_pins(torch: str, cuda: str | None = None) -> dict[str, SpecifierSet]:
    """What a torch is known to require, by name. Without `cuda`, it is PyPI's build."""
    for row in _data()["torch"]:
        if torch.partition("+")[0] in row["releases"]:
            pins = {each.name: each.specifier for each in map(Requirement, row["requires"])}
            if cuda == row["cuda"] or not (cuda or "+" in torch):
                return pins
            return {name: pin for name, pin in pins.items() if name == "setuptools"}
    return {}


@cache
def components() -> list[Component]:
    found = []
    for row in _data()["component"]:
        packages = {int(cuda): NvidiaPackage(**each) for cuda, each in row["cuda"].items()}
        names = {key: value for key, value in row.items() if key != "cuda"}
        found.append(Component(packages=packages, **names))
    return found


def _symbol_pattern(prefix: str) -> str:
    """cudaMalloc is NVIDIA's, and cuda_forward is someone's own."""
    if prefix.endswith("_"):
        return prefix
    return f"{prefix}[A-Z]"


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("nvidia.toml").read_text(encoding="utf-8"))
