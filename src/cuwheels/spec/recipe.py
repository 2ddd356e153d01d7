"""A recipe: how to build one package."""

from string import Template
from typing import Annotated, Literal, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import Field, field_validator, model_validator

from cuwheels.spec.archs import dialects
from cuwheels.spec.document import ArchList, Model, RequirementText, SpecifierText, VersionText

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
PLACEHOLDERS = (*dialects([]), "version")


class Pin(Model):
    version: VersionText
    """The upstream version, such as "2.8.3"."""
    sdist_sha256: Sha256 | None = None
    """The 64 hex digits of the PyPI sdist's hash. If given, the sdist is the source."""
    git: Annotated[str, Field(pattern=r"^[^-]")] | None = None
    """The repository's URL."""
    tag: str | None = None
    """The release tag. When building from git it must point at `commit`."""
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None
    """The full commit, 40 hex digits."""
    torch: SpecifierText = ""
    """The torch versions that this pin is for, such as ">=2.10"."""

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not self.sdist_sha256 and not (self.git and self.commit):
            raise ValueError("a pin needs either sdist-sha256, or git and commit")
        return self


class Build(Model):
    requires: tuple[RequirementText, ...] = ("setuptools", "wheel", "ninja")
    """What the build needs from PyPI besides torch."""
    patches: tuple[str, ...] = ()
    """Patch files, relative to the recipe, applied in order."""
    env: dict[str, str] = Field(default={})
    """Environment variables. Values may hold placeholders such as `${archs_digits}`."""

    @field_validator("env")
    @classmethod
    def _has_known_placeholders(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            template = Template(value)
            if not template.is_valid() or set(template.get_identifiers()) - set(PLACEHOLDERS):
                known = ", ".join(f"${{{placeholder}}}" for placeholder in PLACEHOLDERS)
                raise ValueError(f"{name} may only use {known}, and $$ for a dollar sign")
        return env


class Cuda(Model):
    targets: ArchList | None = None
    """The targets that the package can build, such as "8.0 9.0". By default, any."""
    suffixes: tuple[Literal["a", "f", "+PTX"], ...] = ("a", "+PTX")
    """The suffixes that a user may add to a target. The default is what torch accepts."""
    nvcc_flags: tuple[str, ...] = ()
    """Flags added to every nvcc compile."""
    line_info: bool = False
    """Keep upstream's `-lineinfo`, which only profilers use and which swells the wheel."""


class Cost(Model):
    kernel_files: Annotated[int, Field(gt=0)] | None = None
    """How many CUDA files are compiled; gives the progress display its total."""
    cpu_minutes_per_target: Annotated[float, Field(gt=0)] | None = None
    """Compile time with an empty cache, for estimates."""
    step_memory_gib: Annotated[float, Field(gt=0)] = 3
    """Memory to set aside for a compile step until its real peak is known."""


class Wheel(Model):
    torch_abi: Literal["exact", "stable", "none"] = "exact"
    """Which torch the binaries load with: the stack's, that and later ones, or any."""
    targets: dict[str, ArchList] = Field(default={})
    """Binaries, by glob, that must exist and hold these targets in place of the planned ones."""


class Check(Model):
    requires: tuple[RequirementText, ...] = ()
    """What the smoke test needs from PyPI besides torch: the wheel's own dependencies."""
    smoke: Annotated[str, Field(min_length=1)]
    """Python code that fails unless the installed wheel works. It must not need a GPU."""
    gpu: str | None = None
    """A script, relative to the recipe, that runs a kernel and compares it with plain torch."""


class Override(Model):
    version: SpecifierText = ""
    """The package versions that it is for, such as "<0.0.33"."""
    torch: SpecifierText = ""
    """The torch versions that it is for."""
    build: Build = Build()
    cuda: Cuda = Cuda()
    cost: Cost = Cost()
    wheel: Wheel = Wheel()

    @field_validator("build")
    @classmethod
    def _keeps_the_lock(cls, build: Build) -> Build:
        if "requires" in build.model_fields_set:
            raise ValueError("an override cannot change `requires`, which has one lock per recipe")
        return build


class Recipe(Model):
    format: Literal[1]
    """The version of this file format: `format = 1`."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$")]
    """The package's name on PyPI."""
    pin: Annotated[tuple[Pin, ...], Field(min_length=1)]
    """One `[[pin]]` table per version. The first that suits the stack's torch is built."""
    version_file: str | None = None
    """The source file that holds the version, for builds with `--ref` or `--source`."""
    build: Build = Build()
    cuda: Cuda = Cuda()
    cost: Cost = Cost()
    wheel: Wheel = Wheel()
    check: Check
    """A `[check]` table with the smoke test."""
    override: tuple[Override, ...] = ()
    """`[[override]]` tables, whose `build`, `cuda`, `cost` and `wheel` apply to some versions."""

    def for_versions(self, version: str, torch: str) -> "Recipe":
        recipe = self
        for override in self.override:
            if _within(version, override.version) and _within(torch, override.torch):
                names = ("build", "cuda", "cost", "wheel")
                tables = {n: _merged(getattr(recipe, n), getattr(override, n)) for n in names}
                recipe = recipe.model_copy(update=tables)
        return recipe


def _within(version: str, specifier: str) -> bool:
    """A nightly or a release candidate counts as the release that it leads to."""
    parsed = Version(version)
    return SpecifierSet(specifier).contains(parsed.base_version if parsed.is_prerelease else parsed)


def _merged(base: Model, override: Model) -> Model:
    """Patches, flags and tables are added to; anything else is replaced."""
    changes = {}
    for name in override.model_fields_set:
        old, new = getattr(base, name), getattr(override, name)
        appends = name in ("patches", "nvcc_flags")
        changes[name] = old | new if isinstance(new, dict) else old + new if appends else new
    return base.model_copy(update=changes)
