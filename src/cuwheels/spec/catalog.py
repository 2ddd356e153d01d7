"""Finding recipes and stacks by name or by path."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template

from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput
from cuwheels.shipped import DATA
from cuwheels.spec.document import load_toml, suggest
from cuwheels.spec.folders import current_lock, user_folder
from cuwheels.spec.recipe import Changes, Recipe
from cuwheels.spec.saved_text import read_patch, read_text
from cuwheels.spec.stack import PLATFORM, Stack

DEFAULT_STACK = "torch2.12.0-cu133"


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
    scripts: dict[str, bytes]
    """Likewise the scripts: `build.before` and `check.gpu`."""
    follows: tuple[Recipe, ...]

    @property
    def name(self) -> str:
        return canonicalize_name(self.recipe.name)

    @property
    def source_lock(self) -> Path:
        return current_lock(self.path.with_suffix(".lock"))

    def added_requirements(self, applied: Recipe, stack: Stack) -> list[str]:
        """What the wheel requires on `stack` beyond, or in place of, what upstream declares."""
        own = [Template(text).substitute(stack.placeholders) for text in applied.wheel.requires]
        return own + [f"{r.wheel_name}=={r.pin_for(stack).version}" for r in self.follows]


@dataclass(frozen=True)
class TorchSource:
    """Where torch comes from, if not from PyPI: the URL of an index or of a wheel."""

    index: str | None = None
    wheel: str | None = None
    is_built: bool = False
    """A recipe builds it, so no index can be asked about it. `wheel` is set once it exists."""


@dataclass(frozen=True)
class StackFile:
    path: Path
    stack: Stack
    built_torch: Path | None = None
    """The wheel from the stack's `torch-recipe`, once it has been built or found."""

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def lock_folder(self) -> Path:
        return self.path.parent / f"{self.name}.lock" / PLATFORM

    def lock_path(self, name: str) -> Path:
        return current_lock(self.lock_folder / f"{name}.toml")

    def torch_recipe(self) -> RecipeFile | None:
        name = self.stack.torch_recipe
        if name is None:
            return None
        recipe_file = load_recipe(str(self.path.parent / name) if _is_path(name) else name)
        if not recipe_file.recipe.is_torch:
            raise BadInput(
                f"{self.path}: bad value for 'torch-recipe': {name} does not build torch.",
                "Name a recipe that has `is-torch = true`.",
            )
        return recipe_file

    def torch_source(self, python: str) -> TorchSource:
        if self.stack.torch_recipe:
            built = self.built_torch.absolute().as_uri() if self.built_torch else None
            return TorchSource(wheel=built, is_built=True)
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


def recipe_names() -> list[str]:
    return sorted({path.stem for path in _files("recipe")})


def stack_names() -> list[str]:
    return sorted({path.stem for path in _files("stack")})


def load_recipe(name_or_path: str) -> RecipeFile:
    path = _find("recipe", name_or_path)
    recipe = load_toml(path, Recipe)
    changes: list[Changes] = [*recipe.override, *recipe.variant.values()]
    builds = [recipe.build, *(each.build for each in changes)]
    patches = {
        patch: Patch(Path(patch).name, _read_beside(path, "build.patches", patch, read_patch))
        for build in builds
        for patch in build.patches
    }
    named = [("check.gpu", recipe.check.gpu), *(("build.before", b.before) for b in builds)]
    scripts = {
        script: _read_beside(path, key, script, read_text) for key, script in named if script
    }
    follows = tuple(load_toml(_near(path, name), Recipe) for name in recipe.wheel.follows)
    return RecipeFile(path, recipe, patches, scripts, follows)


def load_stack(name_or_path: str) -> StackFile:
    path = _find("stack", name_or_path)
    return StackFile(path, load_toml(path, Stack))


def _files(kind: str) -> list[Path]:
    return [*user_folder(f"{kind}s").glob("*.toml"), *(DATA / f"{kind}s").glob("*.toml")]


def _is_path(text: str) -> bool:
    return text.endswith(".toml") or "/" in text


def _find(kind: str, name_or_path: str) -> Path:
    name_or_path = name_or_path.strip()
    if _is_path(name_or_path):
        return Path(name_or_path).expanduser().absolute()
    paths = _files(kind)
    for path in paths:
        if canonicalize_name(path.stem) == canonicalize_name(name_or_path):
            return path
    raise BadInput(
        f"There is no {kind} named '{name_or_path}'.",
        suggest(name_or_path, (path.stem for path in paths)),
    )


def _near(recipe_path: Path, name: str) -> Path:
    beside = recipe_path.with_name(f"{name}.toml")
    return beside if beside.exists() else _find("recipe", name)


def _read_beside(
    recipe_path: Path, key: str, relative: str, read: Callable[[Path], bytes]
) -> bytes:
    try:
        return read(recipe_path.parent / relative)
    except OSError as error:
        raise BadInput(
            f"{recipe_path}: bad value for '{key}': {relative}: {error.strerror}.",
            "Give the path relative to the recipe file.",
        ) from None
