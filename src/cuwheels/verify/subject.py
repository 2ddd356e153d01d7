"""A wheel under verification, read once for all checks."""

from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name

from cuwheels.binary.elf import Binary
from cuwheels.binary.wheel import open_wheel
from cuwheels.errors import BadInput
from cuwheels.plan import Plan


@dataclass(frozen=True)
class Subject:
    path: Path
    name: str
    version: str
    tags: frozenset[Tag]
    requirements: tuple[Requirement, ...]
    binaries: tuple[Binary, ...]
    plan: Plan | None
    """None if no recipe describes the package."""

    @property
    def libraries(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.machine != "EM_CUDA"]

    @property
    def rebuild(self) -> str:
        return f"Build it again with `cuwheels build {self.name}`."


def read_subject(path: Path, plan: Plan | None) -> Subject:
    with open_wheel(path) as wheel:
        metadata = wheel.headers("METADATA")
        try:
            requirements = tuple(map(Requirement, metadata.get_all("Requires-Dist", [])))
            tags = [parse_tag(tag) for tag in wheel.headers("WHEEL").get_all("Tag", [])]
        except (InvalidRequirement, ValueError) as error:
            raise BadInput(f"{path} has invalid metadata: {error}", "Build it again.") from None
        return Subject(
            path,
            canonicalize_name(metadata.get("Name", "")),
            metadata.get("Version", ""),
            frozenset().union(*tags),
            requirements,
            tuple(wheel.binaries()),
            plan,
        )
