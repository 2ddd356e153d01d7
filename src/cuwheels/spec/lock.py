"""Locks: exact packages by hash. They hold no URL, so any mirror can serve them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cuwheels.spec.catalog import TorchSource
from cuwheels.spec.document import Model, save_lock
from cuwheels.spec.pins import Sha256

OLDEST_GLIBC = "2.28"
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
        fix = "Copy the stack and its .lock folder to a folder of your own, and pass it as --stack."
        save_lock(path, self, fix)


@dataclass(frozen=True)
class LockedEnvironment:
    """A Python, and exactly the packages to put in it, torch among them."""

    python: str
    interpreter: tuple[CondaPackage, ...]
    packages: tuple[PypiPackage, ...]
    torch_source: TorchSource
    glibc: str = OLDEST_GLIBC
    """The newest that a package's wheel may need."""

    @property
    def torch(self) -> str | None:
        """None where torch itself is what is being built."""
        return next((package.version for package in self.packages if package.name == "torch"), None)

    @property
    def torch_requirement(self) -> tuple[str, ...]:
        return (f"torch=={self.torch}",) if self.torch else ()

    def plus(self, packages: Iterable[PypiPackage]) -> "LockedEnvironment":
        """With `packages` added, replacing any of the same name."""
        by_name = {package.name: package for package in (*self.packages, *packages)}
        return replace(self, packages=tuple(by_name[name] for name in sorted(by_name)))


@dataclass(frozen=True)
class LockedToolkit:
    pypi: tuple[PypiPackage, ...]
    conda: tuple[CondaPackage, ...]

    @classmethod
    def of(cls, *locks: Lock) -> "LockedToolkit":
        """The stack's toolkit, with the components that recipes add."""
        return cls(
            tuple(dict.fromkeys(p for lock in locks for p in lock.pypi.get("cuda", ()))),
            tuple(dict.fromkeys(p for lock in locks for p in lock.conda.get("cuda", ()))),
        )


@dataclass(frozen=True)
class Locks:
    """All that is locked for one build."""

    toolchain: Lock
    base: LockedEnvironment
    recipe: Lock

    @property
    def toolkit(self) -> "LockedToolkit":
        return LockedToolkit.of(self.toolchain, self.recipe)

    def environment(self, group: Literal["build", "check"]) -> LockedEnvironment:
        return self.base.plus(self.recipe.pypi[group])
