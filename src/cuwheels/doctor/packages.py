"""Installed packages and wheels, seen alike: as binaries at their places in site-packages."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuwheels.binary.elf import Binary
from cuwheels.binary.fatbin import Malformed
from cuwheels.binary.symbols import CUDA_LIBRARY, TORCH_LIBRARY
from cuwheels.binary.wheel import read_by_content
from cuwheels.inputs.environment import Environment
from cuwheels.verify.linking import installed_files
from cuwheels.verify.requirements import comes_with_torch
from cuwheels.verify.subject import Subject

# Not opened, which saves most of the time in a large environment.
TEXT = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json", ".txt", ".js")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    root: Path
    requirements: tuple[Requirement, ...]
    binaries: tuple[Binary, ...]
    files: tuple[str, ...]
    damaged: tuple[str, ...] = ()

    @classmethod
    def of_wheel(cls, wheel: Subject, root: Path) -> "Package":
        contents = wheel.binaries, wheel.files, tuple(wheel.damaged)
        return cls(wheel.name, wheel.version, root, wheel.requirements, *contents)

    @property
    def installed(self) -> dict[Path, Binary]:
        return installed_files(self.binaries, self.root)

    @property
    def libraries(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.machine != "EM_CUDA"]

    @property
    def with_code(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.has_device_code]

    @property
    def is_extension(self) -> bool:
        return bool(self.damaged) or any(map(concerns_us, self.binaries))


def concerns_us(binary: Binary) -> bool:
    linked = (TORCH_LIBRARY.match(name) or CUDA_LIBRARY.match(name) for name in binary.needed)
    return binary.has_device_code or any(linked)


def installed(environment: Environment) -> list[tuple[str, Distribution]]:
    """In the order of sys.path, so a name may come twice."""
    found = distributions(path=list(environment.path))
    return [
        (canonicalize_name(each.metadata["Name"] or ""), each) for each in found if each.metadata
    ]


def installed_extensions(environment: Environment) -> list[Package]:
    first = dict(reversed(installed(environment)))
    others = (
        _read(name, each) for name, each in sorted(first.items()) if not comes_with_torch(name)
    )
    return [package for package in others if package.is_extension]


def _read(name: str, distribution: Distribution) -> Package:
    root, damaged = Path(str(distribution.locate_file(""))), []
    binaries: list[Binary] = []
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    files = tuple(row[0] for row in rows if row)
    for file in (file for file in files if not file.endswith(TEXT)):
        try:
            with suppress(OSError), (root / file).open("rb") as content:
                binaries += filter(None, [read_by_content(content, file)])
        except Malformed:
            damaged += [file] if ".so" in file else []  # test data may be damaged on purpose
    requirements = tuple(_parsed(distribution.requires or []))
    version = distribution.version or "0"
    return Package(name, version, root, requirements, tuple(binaries), files, tuple(damaged))


def _parsed(texts: list[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)
