"""Locks: exact packages by hash. They hold no URL, so any mirror can serve them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import Field

from cuwheels.files import write_atomically
from cuwheels.spec.catalog import TorchSource
from cuwheels.spec.document import Model
from cuwheels.spec.recipe import Sha256

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$")]


class CondaPackage(Model):
    name: Word
    version: Word
    build: Word
    subdir: Literal["linux-64", "noarch"]
    archive: Literal["conda", "tar.bz2"]
    sha256: Sha256


class PypiPackage(Model):
    name: Word
    version: Word
    sha256: tuple[Sha256, ...]
    """One hash for each wheel that suits the platform."""


class Lock(Model):
    format: Literal[1] = 1
    platform: str
    request: dict[str, tuple[str, ...]]
    """What was asked for, by group, so that a lock that no longer fits is noticed."""
    conda: dict[str, tuple[CondaPackage, ...]] = Field(default={})
    pypi: dict[str, tuple[PypiPackage, ...]] = Field(default={})
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """Of a container image."""

    def save(self, path: Path) -> None:
        body = tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))
        write_atomically(path, f"# Written by `cuwheels lock`.\n{body}".encode())


@dataclass(frozen=True)
class LockedEnvironment:
    """A Python, and exactly the packages to put in it, torch among them."""

    python: str
    interpreter: tuple[CondaPackage, ...]
    packages: tuple[PypiPackage, ...]
    torch_source: TorchSource

    @property
    def torch(self) -> str:
        return next(package.version for package in self.packages if package.name == "torch")

    def plus(self, packages: Iterable[PypiPackage]) -> "LockedEnvironment":
        """With `packages` added, replacing any of the same name."""
        by_name = {package.name: package for package in (*self.packages, *packages)}
        return replace(self, packages=tuple(by_name[name] for name in sorted(by_name)))


@dataclass(frozen=True)
class Locks:
    """All that is locked for one build."""

    toolchain: Lock
    base: LockedEnvironment
    recipe: Lock

    def environment(self, group: Literal["build", "check"]) -> LockedEnvironment:
        return self.base.plus(self.recipe.pypi[group])
