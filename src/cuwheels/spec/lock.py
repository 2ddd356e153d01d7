"""Locks: exact packages by hash. They hold no URL, so any mirror can serve them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import Field

from cuwheels.files import write_atomically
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

    def save(self, path: Path) -> None:
        body = tomli_w.dumps(self.model_dump(mode="json"))
        write_atomically(path, f"# Written by `cuwheels lock`.\n{body}".encode())


@dataclass(frozen=True)
class Locks:
    """The three locks that one build uses."""

    toolchain: Lock
    python: Lock
    recipe: Lock

    def environment(self, group: Literal["build", "check"]) -> tuple[PypiPackage, ...]:
        """torch with its dependencies, and what the recipe adds or replaces for `group`."""
        packages = {p.name: p for p in (*self.python.pypi["torch"], *self.recipe.pypi[group])}
        return tuple(packages[name] for name in sorted(packages))
