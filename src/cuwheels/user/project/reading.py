"""What each reader of a project is asked, and what it answers."""

import io
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from cuwheels.context import Context
from cuwheels.model.pylock import PackageFile, ResolvedPackage
from cuwheels.plan.catalog import RecipeFile
from cuwheels.plan.uv_resolver import Resolver
from cuwheels.user.project.files import Project
from cuwheels.user.project.kept import KeptPins

STAND_IN_SUFFIX = "-stand-ins"
STAND_IN_METADATA = (
    "Metadata-Version: 2.2\nName: {name}\nVersion: {version}\nRequires-Dist: torch\n"
)


@dataclass(frozen=True)
class Question:
    """All that decides what a project installs."""

    project: Project
    kept: KeptPins
    resolver: Resolver
    extras: Sequence[str]
    torch: Version | None
    """The one that the user asks for."""
    own_recipes: Sequence[RecipeFile]
    """Their packages may be on no index."""
    links: Sequence[str]
    """The options with which uv finds those all the same."""

    @property
    def torch_constraints(self) -> list[str]:
        return [f"torch=={self.torch.public}"] if self.torch else []


@dataclass(frozen=True)
class Choice:
    """What is installed with one choice of extras."""

    packages: list[ResolvedPackage]
    extra: str = ""
    """The extra or group that was chosen among those that exclude each other."""


@contextmanager
def links_to_recipes(recipes: Sequence[RecipeFile], ctx: Context) -> Iterator[list[str]]:
    """Yield the options with which uv finds an sdist for each pin of these recipes."""
    if not recipes:
        yield []
        return
    with tempfile.TemporaryDirectory(STAND_IN_SUFFIX, dir=ctx.cache.directory("tmp")) as directory:
        for recipe_file in recipes:
            for pin in recipe_file.recipe.pin:
                _write_sdist(recipe_file.recipe.wheel_name, pin.version, Path(directory))
        yield ["--find-links", directory]


def is_stand_in(sdist: PackageFile) -> bool:
    return f"{STAND_IN_SUFFIX}/" in str(sdist.url)


def _write_sdist(name: str, version: str, directory: Path) -> None:
    stem = f"{name.replace('-', '_')}-{version}"
    files = {"PKG-INFO": STAND_IN_METADATA.format(name=name, version=version), "setup.py": ""}
    with tarfile.open(directory / f"{stem}.tar.gz", "w:gz") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(f"{stem}/{file}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
