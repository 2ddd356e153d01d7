"""Locks: exact packages by hash. They hold no URL, so any mirror can serve them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, field_validator

from cuwheels.model.base import Model, Sha256, Word
from cuwheels.model.platforms import Platform, platform_named

# The directory of locks in a project, or beside a recipe of the user's.
LOCK_DIR = "cuwheels.lock"
OLDEST_GLIBC = "2.28"
# For a dependency that has no wheel for the oldest.
LATER_GLIBC = "2.34"


@dataclass(frozen=True)
class TorchSource:
    """Where torch comes from, if not from PyPI: the URL of an index or of a wheel."""

    index: str | None = None
    wheel: str | None = None
    is_built: bool = False
    """A recipe builds it, so no index can be asked about it. `wheel` is set once it exists."""


class CondaPackage(Model):
    name: Word
    version: Word
    build: Word
    subdir: Word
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
    build_platform: str | None = None
    """Of a cross toolchain: where its programs run."""
    request: dict[str, tuple[str, ...]]
    """What was asked for, by group, so that a lock that no longer fits is noticed."""
    conda: dict[str, tuple[CondaPackage, ...]] = Field(default={})
    pypi: dict[str, tuple[PypiPackage, ...]] = Field(default={})
    without_wheels: tuple[Word, ...] | None = None
    """What the checks need and the lock leaves out, because no index has a wheel of it."""
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """Of a container image."""

    @field_validator("request")
    @classmethod
    def _migrate(cls, request: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """Earlier releases asked for ccache too. Their locks still meet today's request."""
        if "tools" not in request:
            return request
        tools = tuple(spec for spec in request["tools"] if not spec.startswith("ccache "))
        return request | {"tools": tools}


@dataclass(frozen=True)
class Emulation:
    """What it takes to run a Python for another processor."""

    qemu: tuple[CondaPackage, ...]
    native_interpreter: tuple[CondaPackage, ...]
    """The same Python for this machine, which writes the bytecode."""


@dataclass(frozen=True)
class LockedPython:
    """A Python, and exactly the packages to put in it, torch among them."""

    platform: Platform
    python: str
    interpreter: tuple[CondaPackage, ...]
    packages: tuple[PypiPackage, ...]
    torch_source: TorchSource
    glibc: str = OLDEST_GLIBC
    """The newest that a package's wheel may need."""
    emulation: Emulation | None = None

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}

    @property
    def torch(self) -> str | None:
        """None where torch itself is what is being built."""
        return self.versions.get("torch")

    @property
    def torch_requirement(self) -> tuple[str, ...]:
        return (f"torch=={self.torch}",) if self.torch else ()

    def plus(self, packages: Iterable[PypiPackage]) -> "LockedPython":
        """With `packages` added, replacing any of the same name."""
        by_name = {package.name: package for package in (*self.packages, *packages)}
        return replace(self, packages=tuple(by_name[name] for name in sorted(by_name)))


@dataclass(frozen=True)
class LockedToolkit:
    toolchain: Lock
    pypi: tuple[PypiPackage, ...]
    conda: tuple[CondaPackage, ...]

    @classmethod
    def of(cls, *locks: Lock) -> "LockedToolkit":
        """The stack's toolkit, with the components that recipes add."""
        return cls(
            locks[0],
            tuple(dict.fromkeys(p for lock in locks for p in lock.pypi.get("cuda", ()))),
            tuple(dict.fromkeys(p for lock in locks for p in lock.conda.get("cuda", ()))),
        )

    @property
    def platform(self) -> Platform:
        return platform_named(self.toolchain.platform)

    @property
    def native_programs(self) -> tuple[PypiPackage, ...]:
        """In a cross build, the nvcc that replaces the platform's own."""
        return self.toolchain.pypi.get("native-cuda", ())


@dataclass(frozen=True)
class Locks:
    """All that is locked for one build."""

    toolchain: Lock
    base: LockedPython
    recipe: Lock
    native: LockedPython | None = None
    """In a cross build, the environment that runs the package's build script."""
    base_image: str = ""
    """The container runner's image, with its digest if one is locked."""

    @property
    def toolkit(self) -> "LockedToolkit":
        return LockedToolkit.of(self.toolchain, self.recipe)

    def environment(self, group: Literal["build", "check"]) -> LockedPython:
        return self.base.plus(self.recipe.pypi[group])
