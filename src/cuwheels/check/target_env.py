"""What the checks need to know of any environment in which packages have to work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from cuwheels.check.distribution import Distribution
from cuwheels.check.loader import Library, Loader, SystemLibraries
from cuwheels.context import Context
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.model.base import as_version
from cuwheels.wheel.elf import Binary


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetEnv(ABC):
    ctx: Context
    machine: str
    python: str
    site_packages: Path
    packages: dict[str, str]
    """The version of each package that it has before `added`."""
    interpreter: Library | None
    loaded: list[Path]
    """The libraries that `import torch` loads."""
    added: Sequence[Distribution] = ()
    """The packages under test, which count as installed together."""
    spare_libraries: dict[Path, Binary] = field(default_factory=dict)
    """The libraries of dependencies that it lacks, at the paths where they would be installed."""
    workspace: Workspace | None = None
    """Where smoke tests run. Without one, no code of a wheel is run."""
    driver_stub: Path | None = None

    @abstractmethod
    def system_for(self, dist: Distribution) -> SystemLibraries:
        """The libraries outside the environment that the package may count on."""

    def fix_for(self, dist: Distribution) -> str:
        """What to do about a package that does not fit."""
        name = dist.plan.name if dist.plan else dist.name
        return f"Build it again with `cuwheels build {name}`."

    @property
    def versions(self) -> dict[str, str]:
        return self.packages | {dist.name: dist.version for dist in self.added}

    @cached_property
    def added_libraries(self) -> dict[Path, Binary]:
        libraries = dict(self.spare_libraries)
        for dist in self.added:
            libraries |= dist.placed_in(self.site_packages)
        return libraries

    @cached_property
    def libraries(self) -> dict[str, Path]:
        """Every library in site-packages, by its file name."""
        paths = [*sorted(self.site_packages.rglob("*.so*")), *self.added_libraries]
        return {path.name: path for path in paths}

    def loader_for(self, dist: Distribution) -> Loader:
        return Loader(self.interpreter, self.loaded, self.system_for(dist), self.added_libraries)


def is_met(requirement: Requirement, version: str | None) -> bool:
    return bool(version and as_version(version) and requirement.specifier.contains(version, True))
