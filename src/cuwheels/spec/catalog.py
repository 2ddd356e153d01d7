"""Finding recipes and stacks by name or by path."""

from dataclasses import dataclass
from pathlib import Path

import platformdirs
from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput
from cuwheels.spec.document import load_toml, suggest
from cuwheels.spec.recipe import Recipe
from cuwheels.spec.stack import PLATFORM, Stack

DEFAULT_STACK = "torch2.12.0-cu133"

_PACKAGE = Path(__file__).parents[1]
# An installed package carries the files; a checkout keeps them at its root.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Patch:
    name: str
    content: bytes


@dataclass(frozen=True)
class RecipeFile:
    path: Path
    recipe: Recipe
    patches: dict[str, Patch]
    """Every patch that the recipe names, by its path there."""
    gpu_check: bytes | None

    @property
    def name(self) -> str:
        return canonicalize_name(self.recipe.name)


@dataclass(frozen=True)
class TorchSource:
    """Where torch comes from, if not from PyPI: the URL of an index or of a wheel."""

    index: str | None = None
    wheel: str | None = None


@dataclass(frozen=True)
class StackFile:
    path: Path
    stack: Stack

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def lock_folder(self) -> Path:
        return self.path.parent / f"{self.name}.lock" / PLATFORM

    def torch_source(self, python: str) -> TorchSource:
        wheels = self.stack.torch_wheels
        if not wheels:
            return TorchSource(index=self.stack.torch_index)
        abi = f"-cp{python.replace('.', '')}-"
        wheel = next((wheel for wheel in wheels if abi in wheel.rpartition("/")[2]), None)
        if wheel is None:
            raise BadInput(
                f"{self.path}: 'torch-wheels' has no wheel for Python {python}.",
                "Add one, or choose another --python.",
            )
        url = wheel if "://" in wheel else (self.path.parent / wheel).as_uri()
        return TorchSource(wheel=url)


def user_folder(kind: str) -> Path:
    """The user's own "recipes" or "stacks", which add to the shipped ones."""
    return platformdirs.user_config_path("cuwheels") / kind


def recipe_names() -> list[str]:
    return sorted({path.stem for path in _files("recipe")})


def stack_names() -> list[str]:
    return sorted({path.stem for path in _files("stack")})


def load_recipe(name_or_path: str) -> RecipeFile:
    path = _find("recipe", name_or_path)
    recipe = load_toml(path, Recipe)
    patches = {
        patch: Patch(Path(patch).name, _read_beside(path, "build.patches", patch))
        for build in (recipe.build, *(override.build for override in recipe.override))
        for patch in build.patches
    }
    gpu_check = _read_beside(path, "check.gpu", recipe.check.gpu) if recipe.check.gpu else None
    return RecipeFile(path, recipe, patches, gpu_check)


def load_stack(name_or_path: str) -> StackFile:
    path = _find("stack", name_or_path)
    return StackFile(path, load_toml(path, Stack))


def _files(kind: str) -> list[Path]:
    return [*user_folder(f"{kind}s").glob("*.toml"), *(DATA / f"{kind}s").glob("*.toml")]


def _find(kind: str, name_or_path: str) -> Path:
    if name_or_path.endswith(".toml") or "/" in name_or_path:
        return Path(name_or_path).expanduser().absolute()
    paths = _files(kind)
    for path in paths:
        if canonicalize_name(path.stem) == canonicalize_name(name_or_path):
            return path
    raise BadInput(
        f"There is no {kind} named '{name_or_path}'.",
        suggest(name_or_path, (path.stem for path in paths)),
    )


def _read_beside(recipe_path: Path, key: str, relative: str) -> bytes:
    try:
        return (recipe_path.parent / relative).read_bytes()
    except OSError as error:
        raise BadInput(
            f"{recipe_path}: bad value for '{key}': {relative}: {error.strerror}.",
            "Give the path relative to the recipe file.",
        ) from None
