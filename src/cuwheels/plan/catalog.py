"""Finding and loading recipes and stacks: those that ship with cuwheels, and the user's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from string import Template

import platformdirs
from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.model.base import suggest, validate
from cuwheels.model.lock import TorchSource
from cuwheels.model.platforms import PLATFORMS, Platform
from cuwheels.model.recipe import Changes, Recipe
from cuwheels.model.sources import Patch, Pin, SourceChoice
from cuwheels.model.stack import Stack
from cuwheels.plan.extends import extended
from cuwheels.plan.text_files import load_toml, read_patch, read_saved_text, read_versioned

PACKAGE_DIR = Path(__file__).parents[1]
# An installed package carries the files; a checkout keeps them at its root.
IS_INSTALLED = (PACKAGE_DIR / "data").is_dir()
if IS_INSTALLED:
    DATA = PACKAGE_DIR / "data"
else:
    DATA = PACKAGE_DIR.parents[1]
DEFAULT_STACK = "torch2.12.0-cu133"
NEWEST_STACK = "newest"


@dataclass(frozen=True)
class RecipeFile:
    path: Path
    recipe: Recipe
    patches: dict[str, Patch]
    """Every patch that the recipe names, by its path there."""
    scripts: dict[str, bytes]
    """Likewise the scripts: `build.before` and `check.gpu`."""
    follows: tuple[Recipe, ...]
    source: SourceChoice | None = None
    """The source, if what named the recipe also named one."""
    lock_dir: Path | None = None
    """For a project with `[tool.cuwheels]`: the directory that holds all its locks."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.recipe.name)

    @property
    def is_included(self) -> bool:
        return self.path.parent.resolve() == (DATA / "recipes").resolve()

    @property
    def is_draft(self) -> bool:
        return self.path.is_relative_to(drafts_dir())

    @property
    def names(self) -> list[str]:
        """Every name by which the package goes."""
        return [self.name, canonicalize_name(self.recipe.project), *self.recipe.wheel_names]

    def added_requirements(self, applied: Recipe, stack: Stack) -> list[str]:
        """What the wheel requires on `stack` beyond, or in place of, what upstream declares."""
        added = [Template(text).substitute(stack.placeholders) for text in applied.wheel.requires]
        for followed in self.follows:
            added.append(f"{followed.wheel_name}=={followed.pin_for(stack).version}")
        return added


@dataclass(frozen=True)
class StackFile:
    path: Path
    stack: Stack

    @property
    def name(self) -> str:
        return self.path.stem

    def torch_recipe(self) -> RecipeFile | None:
        name = self.stack.torch_recipe
        if name is None:
            return None
        recipe_file = load_recipe(str(self.path.parent / name) if is_path(name) else name)
        if not recipe_file.recipe.is_torch:
            raise BadInput(
                f"{self.path}: bad value for 'torch-recipe': {name} does not build torch.",
                "Name a recipe that has `is-torch = true`.",
            )
        return recipe_file

    def torch_source(
        self, python: str, platform: Platform, built_torch: Path | None = None
    ) -> TorchSource:
        """Say where torch comes from. `built_torch` is the wheel of the stack's `torch-recipe`."""
        if self.stack.torch_recipe:
            built = built_torch.absolute().as_uri() if built_torch else None
            return TorchSource(wheel=built, is_built=True)
        wheels = self.stack.torch_wheels
        if not wheels:
            return TorchSource(index=self.stack.torch_index)
        wheel = next((each for each in wheels if _suits(each, python, platform)), None)
        if wheel is None:
            raise BadInput(
                f"{self.path}: 'torch-wheels' has no wheel for Python {python} on {platform.name}.",
                "Add one, or choose another --python.",
            )
        if "://" not in wheel:
            wheel = (self.path.parent / wheel).as_uri()
        return TorchSource(wheel=wheel)


def recipe_names() -> list[str]:
    return sorted({path.stem for path in _toml_files("recipe")})


def stack_names() -> list[str]:
    return sorted({path.stem for path in _toml_files("stack")})


def load_recipe(name_or_path: str) -> RecipeFile:
    path = _find("recipe", name_or_path)
    recipe = _read_recipe(path)
    pins = tuple(_with_absolute_git(pin, path.parent) for pin in recipe.pin)
    return load_recipe_files(path, recipe.model_copy(update={"pin": pins}))


def recipe_named(name: str, given: Sequence[RecipeFile] = ()) -> RecipeFile | None:
    """Find a package's recipe: in the catalog by its file's name, or by any of the package's."""
    name = canonicalize_name(name)
    for recipe_file in chain(given, likeliest_recipes(name)):
        path = recipe_file.path
        is_its_file = canonicalize_name(path.stem) == name and is_in_catalog("recipe", path)
        if is_its_file or name in recipe_file.names:
            return recipe_file
    return None


def likeliest_recipes(name: str) -> Iterator[RecipeFile]:
    """Every recipe. That of the same name comes first, so that the others are rarely even read."""

    def distance(file_name: str) -> tuple[bool, bool]:
        canonical = canonicalize_name(file_name)
        return canonical != name, not name.startswith(canonical)

    return map(load_recipe, sorted(recipe_names(), key=distance))


def _read_recipe(path: Path) -> Recipe:
    tables = read_versioned(path)
    name = tables.get("extends")
    if isinstance(name, str):
        included = sorted(each.stem for each in (DATA / "recipes").glob("*.toml"))
        if not (is_path(name) or name in included):
            raise BadInput(f"{path} extends '{name}', which is no recipe.", suggest(name, included))
        base = path.parent / name if is_path(name) else DATA / "recipes" / f"{name}.toml"
        inherited = read_versioned(base)
        if "extends" in inherited:
            raise BadInput(f"{path} extends {base}, which extends another.", "Join those two.")
        validate(str(base), inherited, Recipe)
        tables = extended(inherited, base.parent, tables)
    return validate(str(path), tables, Recipe)


def load_recipe_files(path: Path, recipe: Recipe) -> RecipeFile:
    """Read the patches, scripts and other recipes that a recipe names."""
    changes: list[Changes] = [*recipe.override, *recipe.variant.values()]
    patches = {}
    scripts = {}
    if recipe.check.gpu:
        script = recipe.check.gpu
        scripts[script] = _read_beside(path, "check.gpu", script, read_saved_text)
    for build in [recipe.build, *(change.build for change in changes)]:
        for patch in build.patches:
            content = _read_beside(path, "build.patches", patch, read_patch)
            patches[patch] = Patch(Path(patch).name, content)
        if build.before:
            script = build.before
            scripts[script] = _read_beside(path, "build.before", script, read_saved_text)
    follows = tuple(_read_recipe(_near(path, name)) for name in recipe.wheel.follows)
    return RecipeFile(path, recipe, patches, scripts, follows)


def load_stack(name_or_path: str) -> StackFile:
    if name_or_path == NEWEST_STACK and NEWEST_STACK not in stack_names():
        return newest_stack()
    path = _find("stack", name_or_path)
    return StackFile(path, load_toml(path, Stack))


def newest_stack() -> StackFile:
    """Of the stacks that take a release of torch from PyPI, the one with the newest."""
    released = [each for each in map(load_stack, stack_names()) if each.stack.takes_pypi_release]
    return max(released, key=lambda each: (Version(each.stack.torch), Version(each.stack.cuda)))


def argument_for(kind: str, path: Path) -> str:
    """Name a recipe's or a stack's file in a way that also works in another checkout."""
    if path in _toml_files(kind) and _find(kind, path.stem) == path:
        return path.stem
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def recipes_of(stack_file: StackFile) -> list[RecipeFile]:
    """Every recipe, after those that it depends on. torch is there only if the stack builds it."""
    found = {r.name: r for r in map(load_recipe, recipe_names()) if not r.recipe.is_torch}
    needs = {
        name: [canonicalize_name(followed.name) for followed in recipe_file.follows]
        for name, recipe_file in found.items()
    }
    try:
        ordered = [found[name] for name in TopologicalSorter(needs).static_order() if name in found]
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise BadInput(f"Recipes follow each other: {circle}.", "Correct wheel.follows.") from None
    return [*filter(None, [stack_file.torch_recipe()]), *ordered]


def user_dir(kind: str) -> Path:
    return platformdirs.user_config_path("cuwheels") / kind


def drafts_dir() -> Path:
    return user_dir("drafts")


def is_installed_file(path: Path) -> bool:
    """Whether the file came with an installed cuwheels, so that it must not be written."""
    return IS_INSTALLED and path.is_relative_to(DATA)


def _toml_files(kind: str) -> list[Path]:
    return [*user_dir(f"{kind}s").glob("*.toml"), *(DATA / f"{kind}s").glob("*.toml")]


def is_in_catalog(kind: str, path: Path) -> bool:
    """Whether the file is, or would be, found by its name alone."""
    return path.parent.resolve() in (user_dir(f"{kind}s").resolve(), (DATA / f"{kind}s").resolve())


def is_path(text: str) -> bool:
    return text.endswith(".toml") or "/" in text


def _find(kind: str, name_or_path: str) -> Path:
    name_or_path = name_or_path.strip()
    if is_path(name_or_path):
        return Path(name_or_path).expanduser().absolute()
    paths = _toml_files(kind)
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
    except UnicodeError as error:
        raise BadInput(f"{recipe_path.parent / relative}: {error}.", "Save it in UTF-8.") from None


def _with_absolute_git(pin: Pin, directory: Path) -> Pin:
    if not (pin.git and pin.git.startswith(".")):
        return pin
    return pin.model_copy(update={"git": str((directory / pin.git).resolve())})


def _suits(wheel: str, python: str, platform: Platform) -> bool:
    """Judge a wheel of torch by its file name."""
    name = wheel.rpartition("/")[2]
    others = (other for other in PLATFORMS.values() if other != platform)
    if any(f"_{other.machine}." in name for other in others):
        return False
    return f"-cp{python.replace('.', '')}-" in name
