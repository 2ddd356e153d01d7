"""A wheel or an installed package, read once for all checks."""

import csv
import importlib.metadata
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.errors import BadInput
from cuwheels.model.facts import comes_with_torch
from cuwheels.model.platforms import tags_for_machine
from cuwheels.model.record import RECORD_FILE
from cuwheels.model.tags import marker_holds, suits_python
from cuwheels.plan.plan import Plan
from cuwheels.wheel.archive import Wheel, open_wheel, read_by_content, refuse_browser_name
from cuwheels.wheel.device_code import Malformed
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.symbols import CUDA_LIBRARY, TORCH_LIBRARY, TORCH_SYMBOL

# Not opened, which saves most of the time in a large environment.
TEXT_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json", ".txt", ".js")


@dataclass(frozen=True, eq=False)
class Distribution:
    path: Path
    """The wheel; or for an installed package, the site-packages directory that holds it."""
    name: str
    version: str
    requirements: tuple[Requirement, ...]
    files: tuple[str, ...]
    binaries: tuple[Binary, ...]
    damaged: dict[str, str]
    """What is wrong with a binary, by its path."""
    tags: frozenset[Tag] = frozenset()
    """Those of its file name, which are the ones that installers read."""
    plan: Plan | None = None
    """What is expected of it. None if no recipe describes the package."""
    is_installed: bool = False
    requires_python: str = ""

    @property
    def has_record(self) -> bool:
        return any(name.endswith(f".dist-info/{RECORD_FILE}") for name in self.files)

    @property
    def libraries(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.machine != "EM_CUDA"]

    @property
    def with_device_code(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.has_device_code]

    @property
    def code_files(self) -> list[str]:
        """A GPU check must load one of these: its libraries, or its modules if it has none."""
        names = [binary.path for binary in self.libraries if not binary.is_program]
        names = names or [name for name in self.files if name.endswith(".py")]
        return [os.path.relpath(_installed_path(name, Path("/")), "/") for name in names]

    @property
    def is_companion(self) -> bool:
        """Whether it is one of the pure Python wheels that come with a recipe's main wheel."""
        return self.plan is not None and self.name in self.plan.recipe.wheel_names[1:]

    @property
    def cuda_majors(self) -> list[int]:
        """The major versions of the CUDA runtime that its libraries link."""
        return cuda_majors_of(self.libraries)

    @property
    def torch_symbols(self) -> dict[str, list[str]]:
        """The symbols that each of its libraries takes from torch, by the library's path."""
        exported = {name for binary in self.libraries for name in binary.exports}
        return {
            binary.path: sorted(filter(TORCH_SYMBOL.match, binary.imports.keys() - exported))
            for binary in self.libraries
        }

    def installs_on(self, python: str, machine: str) -> bool:
        return suits_python(tags_for_machine(self.tags, machine), python)

    def requirements_on(self, python: str, machine: str) -> list[Requirement]:
        """Those that apply on this Python and processor, with no extra."""
        return [each for each in self.requirements if marker_holds(each.marker, python, machine)]

    def placed_in(self, site_packages: Path) -> dict[Path, Binary]:
        """Each library or program, by the path that it has once installed."""
        root = self.path if self.is_installed else site_packages
        return {_installed_path(binary.path, root): binary for binary in self.libraries}


def read_wheel(path: Path, plan: Plan | None = None) -> Distribution:
    with open_wheel(path) as wheel:
        refuse_browser_name(path)
        metadata = wheel.headers("METADATA")
        damaged: dict[str, str] = {}
        try:
            tags = declared_tags(wheel)
            with suppress(InvalidWheelFilename):  # the check of its names reports that
                tags = parse_wheel_filename(path.name)[3]
            found = Distribution(
                path,
                canonicalize_name(metadata.get("Name", "")),
                metadata.get("Version", ""),
                tuple(map(Requirement, metadata.get_all("Requires-Dist", []))),
                tuple(wheel.names),
                (),
                damaged,
                tags,
                plan,
                requires_python=metadata.get("Requires-Python", ""),
            )
            found.requirements_on("3.12", "")  # a marker can parse and still have no value
        except (ValueError, LookupError, RecursionError) as error:
            raise BadInput(f"{path} has invalid metadata: {error}", "Build it again.") from None
        return replace(found, binaries=tuple(wheel.binaries(damaged)))


def declared_tags(wheel: Wheel) -> frozenset[Tag]:
    """The tags in its WHEEL file."""
    return frozenset().union(*map(parse_tag, wheel.headers("WHEEL").get_all("Tag", [])))


def installed_packages(user: UserEnv) -> list[tuple[str, importlib.metadata.Distribution]]:
    """List every package in the order of sys.path, so a name may come twice."""
    found = importlib.metadata.distributions(path=list(user.path))
    return [(canonicalize_name(d.metadata["Name"] or ""), d) for d in found if d.metadata]


def installed_extensions(user: UserEnv) -> list[Distribution]:
    """The packages that use torch's or CUDA's libraries, apart from torch's own."""
    first = sorted(dict(reversed(installed_packages(user))).items())
    others = (_read_installed(name, each) for name, each in first if not comes_with_torch(name))
    return [each for each in others if each.damaged or any(map(uses_torch_or_cuda, each.binaries))]


def uses_torch_or_cuda(binary: Binary) -> bool:
    linked = (TORCH_LIBRARY.match(name) or CUDA_LIBRARY.match(name) for name in binary.needed)
    return binary.has_device_code or any(linked)


def cuda_majors_of(binaries: Iterable[Binary]) -> list[int]:
    needed = " ".join(name for binary in binaries for name in binary.needed)
    return sorted(set(map(int, re.findall(r"\blibcudart\S*\.so\.(\d+)", needed))))


def valid_requirements(package: importlib.metadata.Distribution) -> Iterator[Requirement]:
    for text in package.requires or []:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _read_installed(name: str, package: importlib.metadata.Distribution) -> Distribution:
    root = Path(str(package.locate_file("")))
    damaged = {}
    binaries: list[Binary] = []
    rows = csv.reader((package.read_text("RECORD") or "").splitlines())
    files = tuple(row[0] for row in rows if row)
    for file in (file for file in files if not file.endswith(TEXT_SUFFIXES)):
        try:
            with suppress(OSError), (root / file).open("rb") as content:
                binary = read_by_content(content, file)
                if binary:
                    binaries.append(binary)
                    if binary.damage:
                        raise Malformed(binary.damage)
        except Malformed as error:
            if ".so" in file:  # test data may be damaged on purpose
                damaged[file] = str(error)
    return Distribution(
        path=root,
        name=name,
        version=package.version or "0",
        requirements=tuple(valid_requirements(package)),
        files=files,
        binaries=tuple(binaries),
        damaged=damaged,
        is_installed=True,
    )


def _installed_path(name: str, site_packages: Path) -> Path:
    match = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", name)
    if not match:
        return site_packages / name
    if len(site_packages.parents) > 2:
        prefix = site_packages.parents[2]
    else:
        prefix = site_packages
    return {"scripts": prefix / "bin", "data": prefix}.get(match[1], site_packages) / match[2]
