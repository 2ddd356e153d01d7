"""A wheel under verification, read once for all checks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name

from cuwheels.binary.elf import Binary
from cuwheels.binary.wheel import open_wheel, require_own_name
from cuwheels.errors import BadInput
from cuwheels.plan import Plan


@dataclass(frozen=True)
class Subject:
    path: Path
    name: str
    version: str
    tags: frozenset[Tag]
    requirements: tuple[Requirement, ...]
    files: tuple[str, ...]
    binaries: tuple[Binary, ...]
    plan: Plan | None
    """None if no recipe describes the package."""
    damaged: dict[str, str]
    """What is wrong with a binary, by its path."""

    @property
    def libraries(self) -> list[Binary]:
        return [binary for binary in self.binaries if binary.machine != "EM_CUDA"]

    @property
    def is_beside(self) -> bool:
        """Whether it is one of the pure Python wheels that come with a recipe's tagged wheel."""
        return self.plan is not None and self.name in self.plan.recipe.wheel_names[1:]

    @property
    def rebuild(self) -> str:
        return f"Build it again with `cuwheels build {self.plan.name if self.plan else self.name}`."


def read_subject(path: Path, plan: Plan | None) -> Subject:
    with open_wheel(path) as wheel:
        require_own_name(path)
        metadata = wheel.headers("METADATA")
        try:
            requirements = tuple(map(Requirement, metadata.get_all("Requires-Dist", [])))
            tags = [parse_tag(tag) for tag in wheel.headers("WHEEL").get_all("Tag", [])]
            active(requirements, "3.12")  # a marker can parse and still have no value
        except (ValueError, LookupError, RecursionError) as error:
            raise BadInput(f"{path} has invalid metadata: {error}", "Build it again.") from None
        damaged: dict[str, str] = {}
        return Subject(
            path,
            canonicalize_name(metadata.get("Name", "")),
            metadata.get("Version", ""),
            frozenset().union(*tags),
            requirements,
            tuple(wheel.names),
            tuple(wheel.binaries(damaged)),
            plan,
            damaged,
        )


def active(requirements: Iterable[Requirement], python: str) -> list[Requirement]:
    """Those that apply on this Python, with no extra."""
    environment = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    return [r for r in requirements if not r.marker or r.marker.evaluate(environment)]
