"""A recipe: how to build one package."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from string import Template
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field, field_validator, model_validator

from cuwheels.errors import BadInput, NoPin, Unsuited
from cuwheels.model.arch import Arch
from cuwheels.model.base import (
    PATH_PLACEHOLDERS,
    PLAN_PLACEHOLDERS,
    STACK_PLACEHOLDERS,
    ArchList,
    Model,
    RequirementText,
    SpecifierText,
    check_placeholders,
    is_within,
    suggest,
    with_placeholders,
)
from cuwheels.model.components import Component
from cuwheels.model.platforms import PLATFORMS, PRIMARY_PLATFORM, Platform
from cuwheels.model.sources import ExtraSource, OneGroupPattern, Pin, SourceChoice
from cuwheels.model.stack import PYTHON_VERSION, PlatformName, Stack
from cuwheels.model.tags import python_number

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
HeaderList = Annotated[str, Field(pattern=r"^[\w./+-]+( +[\w./+-]+)*$")]
# One word of a local version, which must not read as a target.
VARIANT_NAME = r"^[a-z]+$"
# The keys of [build] and [cuda] that go into a recipe's lock.
LOCKED_KEYS = {"requires", "conda", "components"}


def _requirement(text: str) -> str:
    Requirement(Template(text).substitute(dict.fromkeys(STACK_PLACEHOLDERS, "1")))
    return text


def _safe_in_a_shell(flag: str) -> str:
    found = re.search(r"[$`;&|<>\\\"'\n]", flag)
    if found:
        raise ValueError(f"nvcc hands its flags to a shell, so they may not hold {found[0]!r}")
    return flag


StackRequirement = Annotated[
    str, with_placeholders(*STACK_PLACEHOLDERS), AfterValidator(_requirement)
]


class BuildTable(Model):
    requires: tuple[RequirementText, ...] = ("setuptools", "wheel", "ninja")
    """What the build needs from PyPI besides torch."""
    conda: tuple[str, ...] = ()
    """What it needs from conda-forge, such as "libpng". It finds them in `${prefix}`."""
    patches: tuple[str, ...] = ()
    """Patch files, relative to the recipe, applied in order."""
    env: dict[Variable, str] = Field(default={})
    """Environment variables. Values may hold placeholders such as `${archs_digits}`."""
    before: str | None = None
    """A Python script, relative to the recipe, that runs in the source directory first."""
    projects: Annotated[tuple[str, ...], Field(min_length=1)] = (".",)
    """The directories to build a wheel from, relative to the source."""
    settings: tuple[
        Annotated[str, with_placeholders(*PLAN_PLACEHOLDERS, *PATH_PLACEHOLDERS)], ...
    ] = ()
    """Config settings for the build backend, as `KEY=VALUE`, with placeholders."""
    cxx_standard: Literal[17, 20, 23] | None = None
    """Put this C++ standard in place of any older `-std` that the package passes to a compiler."""
    precompiled_headers: tuple[HeaderList, ...] = ()
    """Headers that many C++ files begin with, to be [parsed once](#precompiled-headers). An entry
    may list several, in their order, as in "Python.h torch/script.h"."""
    platforms: tuple[PlatformName, ...] = tuple(PLATFORMS)
    """The platforms that the recipe can build for."""
    pythons: SpecifierText = ""
    """The Python versions that it can build for, such as ">=3.11,<3.14"."""
    cross: bool = True
    """False if the build runs programs that it compiles or takes from `conda`. It then works only
    on a machine of the wheel's own platform."""

    @field_validator("env")
    @classmethod
    def _has_known_placeholders(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            check_placeholders(value, (*PLAN_PLACEHOLDERS, *PATH_PLACEHOLDERS), name)
        return env


class CudaTable(Model):
    targets: ArchList | None = None
    """The targets that the package can build, such as "8.0 9.0". By default, any."""
    suffixes: tuple[Literal["a", "f", "+PTX"], ...] = ("a", "+PTX")
    """Which suffixes a user may add to a target: `a` (code for that GPU alone), `f` (for its
    family) and `+PTX` (also code that the driver can compile for later GPUs)."""
    default_gpus: ArchList | None = None
    """Limits a default build to these of the stack's GPUs. `--archs` can still name others."""
    kernels: Literal["planned", "grouped", "fixed", "none"] = "planned"
    """What the checks expect. `planned`: every CUDA file has exactly the chosen targets.
    `grouped`: the package picks targets for each group of kernels, and each GPU needs a cubin
    somewhere. `fixed`: it always builds `targets`. `none`: it has no kernels."""
    ptx_only: ArchList | None = None
    """Targets that the package builds only as PTX. cuwheels adds their machine code."""
    needs_sm90a: bool | None = None
    """Whether the package has kernels for Hopper alone, as CUTLASS does. They also compile for
    plain 9.0, but then compute nothing. So unless this is false, 9.0 is compiled as 9.0a, which
    runs on the same GPUs, if `suffixes` allows that. If it is true, the checks insist on it."""
    own_kernels: ArchList | None = None
    """Other targets that have kernels of their own, such as "8.9 10.0a". A build for an older
    `+PTX` target gets these too, since its PTX lacks them."""
    replace_gencode: bool = False
    """Put the plan's targets in place of every `-gencode` that the package passes to nvcc."""
    shared_ptx: tuple[ArchList, ...] = ()
    """Groups of targets, such as "10.0 12.0". Each group is compiled to PTX once, for its oldest
    target, and every member is assembled from that."""
    own_ptx: tuple[str, ...] = ()
    """Files, by a glob of the name, that `shared-ptx` does not apply to, because their source
    differs between the targets of a group."""
    components: tuple[Component, ...] = ()
    """Further parts of the toolkit that the build needs: `cufft`, `cufile`, `cupti`, `driver`,
    `nvjpeg`, `nvml`, `nvtx` or `profiler`."""
    nvcc_flags: tuple[Annotated[str, AfterValidator(_safe_in_a_shell)], ...] = ()
    """Flags added to every nvcc compile. They may not contain shell metacharacters."""
    line_info: bool = False
    """Keep upstream's `-lineinfo`, which only profilers use and which swells the wheel."""

    @model_validator(mode="after")
    def _names_fixed_targets(self) -> Self:
        if self.kernels == "fixed" and not self.targets:
            raise ValueError("fixed kernels need `targets`")
        return self


class CostTable(Model):
    kernel_files: Annotated[int, Field(gt=0)] | None = None
    """How many CUDA files are compiled; gives the progress display its total."""
    cpu_minutes_per_target: Annotated[float, Field(gt=0)] | None = None
    """Compile time with an empty cache, for estimates."""
    cpu_minutes_per_shared_target: Annotated[float, Field(gt=0)] | None = None
    """What a further target takes when it is assembled from PTX that `cuda.shared-ptx` shares."""
    file_seconds: dict[str, Annotated[float, Field(gt=0)]] = Field(default={})
    """Compile times by a glob of the file's name, to balance shards. The first match counts."""
    step_memory_gib: Annotated[float, Field(gt=0)] = 3
    """Memory to set aside for a compile step until its real peak is known."""
    disk_gib: Annotated[float, Field(gt=0)] = 0.25
    """The least disk space that the build needs besides the toolchain. It is checked first."""


class RehearsalTable(Model):
    kind_pattern: OneGroupPattern | None = None
    """`--sample` takes files of each language and list of targets. This regular expression divides
    those further: its one group, found in the object file's path, names the kind."""
    always: tuple[str, ...] = ()
    """Source files, by a glob of the whole path, that `--sample` never leaves out, because the
    build runs programs that are made from them."""


class WheelTable(Model):
    name: Name | None = None
    """The name of the main wheel, if it is not the recipe's. It gets the tag and the record."""
    beside: tuple[Name, ...] = ()
    """Pure Python wheels that the build also makes. They keep upstream's version."""
    local_tag: bool = True
    """False for a package that fails unless its version is exactly upstream's. Only its directory
    or index then tells which torch the wheel is for."""
    python_tag: Annotated[str, Field(pattern=r"^(py3\d*-none|cp3\d+-abi3)$")] | None = None
    """Replaces the wheel's Python and ABI tags: `py3-none`, `py3N-none` or `cp3N-abi3`. The
    checks confirm that it is true."""
    torch_abi: Literal["exact", "stable", "none"] = "exact"
    """`exact`: only the stack's torch will do. `stable`: also a newer one, so only its stable C
    interface may be used. `none`: it does not link torch."""
    requires: tuple[StackRequirement, ...] = ()
    """Requirements to add, each replacing any of its name. They may hold `${cuda}`."""
    follows: tuple[Name, ...] = ()
    """Other recipes that the wheel requires, each at the version that it has on the same stack."""
    bundle: tuple[str, ...] = ()
    """Libraries from `build.conda`, by glob, to copy into the wheel if it needs them."""
    rpath: tuple[Annotated[str, Field(pattern=r"^\w[\w-]*(/\w[\w.-]*)*$")], ...] = ()
    """Where in site-packages the wheel's libraries look for others, such as "nvidia/cu13/lib"."""
    loaded_first: tuple[str, ...] = ()
    """Libraries, by glob, that the package loads before its others, which may then use them."""
    contents: tuple[str, ...] = ()
    """Files, by glob, that must exist."""
    for_every_gpu: tuple[str, ...] = ()
    """With grouped kernels: binaries, by glob, that need a cubin for every target's GPU."""
    targets: dict[str, ArchList] = Field(default={})
    """Binaries, by glob, that must exist and hold these targets in place of the planned ones."""
    gpus: dict[str, ArchList] = Field(default={})
    """Libraries, by glob, that are only for these GPUs. On others their kernels may be empty."""
    differences: dict[str, str] = Field(default={})
    """Files or kernels, by glob, in which this wheel and upstream's differ, with reasons. See
    `./nox -s check -- files`."""


class CheckTable(Model):
    requires: tuple[RequirementText, ...] = ()
    """What the smoke test needs from PyPI besides torch: the wheel's own dependencies."""
    needs: tuple[RequirementText, ...] = ()
    """Other extensions that the package imports without declaring them. They are built first."""
    smoke: Annotated[str, Field(min_length=1)] | None = None
    """Python code that fails unless the installed wheel works. It must not need a GPU. By default,
    every native library in the wheel is loaded."""
    command: Annotated[str, Field(min_length=1)] | None = None
    """A shell command that `build` runs last, with the wheel installed. A copy of the source is
    in `${project}`, as in "pytest ${project}/tests"."""
    gpu: str | None = None
    """A script, relative to the recipe, that runs a kernel and compares it with plain torch."""
    seconds: Annotated[float, Field(gt=0)] = 900
    """How long the smoke test, or the GPU check, may run before it counts as failed."""


class Vendored(Model):
    name: Name
    """The project whose code is compiled into the wheel, such as "cutlass"."""
    license: str
    """Its licence, as an SPDX expression."""
    file: Annotated[str, with_placeholders("sources", "site_packages")]
    """Its licence text, from the top of the source or in `${sources}` or `${site_packages}`. Of a C
    or C++ header, the opening comment is taken."""


class Proof(Model):
    level: Literal[
        "built and verified",
        "partly compiled",
        "checked against upstream's wheel only",
        "not yet built",
    ]
    """How far the recipe has been proven: `built and verified`, `partly compiled`, `checked
    against upstream's wheel only` or `not yet built`. `plan` warns of all but the first, and
    `build` starts them with a dry run."""
    detail: str
    """Exactly what was run, and for which targets."""
    platforms: tuple[PlatformName, ...] = (PRIMARY_PLATFORM.name,)
    """Where that level holds. On any other platform the recipe counts as `not yet built`."""


class Changes(Model):
    build: BuildTable = BuildTable()
    cuda: CudaTable = CudaTable()
    cost: CostTable = CostTable()
    wheel: WheelTable = WheelTable()

    @model_validator(mode="after")
    def _keeps_the_lock(self) -> Self:
        given = self.build.model_fields_set | self.cuda.model_fields_set
        locked = sorted(given & LOCKED_KEYS)
        if locked:
            raise ValueError(f"this cannot change `{locked[0]}`, which has one lock per recipe")
        named = sorted(self.wheel.model_fields_set & {"name", "beside", "follows"})
        if named:
            raise ValueError(f"this cannot change `{named[0]}`: make another recipe")
        return self


class Override(Changes):
    version: SpecifierText = ""
    """The package versions that it is for, such as "<0.0.33"."""
    torch: SpecifierText = ""
    """The torch versions that it is for."""
    toolkit: SpecifierText = ""
    """The CUDA versions that it is for."""
    gcc: SpecifierText = ""
    """The gcc versions that it is for."""
    platform: PlatformName | None = None
    """The platform that it is for, named as in a stack's `.lock` directory."""
    pinned: bool = False
    """It is only for the recipe's own pins, and not for a branch, a fork or a local tree that
    calls itself by the same version."""

    optional: bool = False
    """It only saves time. Where one of its patches does not apply, all of it is left out."""

    def matches(self, stack: Stack, platform: Platform, pin: Pin | None) -> bool:
        if self.version and not (pin and is_within(pin.version, self.version)):
            return False
        if self.platform not in (None, platform.name):
            return False
        rules = [(stack.torch, self.torch), (stack.cuda, self.toolkit), (stack.gcc, self.gcc)]
        return all(is_within(version, rule) for version, rule in rules)


class Variant(Changes):
    about: str
    """What it leaves out or adds. `plan` shows it."""


class Recipe(Model):
    format: Literal[1]
    """The version of this file format: `format = 1`."""
    name: Name
    """The package's name on PyPI."""
    extends: str | None = None
    """An included recipe, or a file, that this one [adds to](#extending-a-recipe)."""
    sdist_name: Name | None = None
    """The PyPI project that holds the sdist, if it has another name."""
    is_torch: bool = False
    """This builds torch itself, for a stack that names it as `torch-recipe`."""
    notes: tuple[Annotated[str, with_placeholders(*PLAN_PLACEHOLDERS)], ...] = ()
    """What users must know about the wheel. `plan` and `build` show them."""
    pin: Annotated[tuple[Pin, ...], Field(min_length=1)]
    """One `[[pin]]` table per version. The first that suits the stack is built."""
    source: tuple[ExtraSource, ...] = ()
    """`[[source]]` tables: what the build would otherwise download."""
    vendored: tuple[Vendored, ...] = ()
    """`[[vendored]]` tables. The wheel carries each licence, and its SBOM names each project."""
    version_file: str | None = None
    """The source file that holds the version, for builds with `--ref` or `--source`."""
    build: BuildTable = BuildTable()
    cuda: CudaTable = CudaTable()
    cost: CostTable = CostTable()
    wheel: WheelTable = WheelTable()
    rehearsal: RehearsalTable = RehearsalTable()
    check: CheckTable = CheckTable()
    proof: Proof | None = None
    override: tuple[Override, ...] = ()
    """`[[override]]` tables, whose `build`, `cuda`, `cost` and `wheel` apply to some versions."""
    variant: dict[Annotated[str, Field(pattern=VARIANT_NAME)], Variant] = Field(default={})
    """`[variant.NAME]` tables, named in small letters, that apply with `--variant NAME`."""

    @model_validator(mode="after")
    def _has_distinct_sources(self) -> Self:
        if len({source.name for source in self.source}) < len(self.source):
            raise ValueError("two sources have the same name")
        return self

    @property
    def wheel_name(self) -> str:
        return canonicalize_name(self.wheel.name or self.name)

    @property
    def wheel_names(self) -> list[str]:
        return [self.wheel_name, *map(canonicalize_name, self.wheel.beside)]

    @property
    def is_unproven(self) -> bool:
        return self.proof is not None and self.proof.level != "built and verified"

    @property
    def project(self) -> str:
        return self.sdist_name or self.name

    def gpus_on(self, stack: Stack) -> tuple[Arch, ...]:
        """The GPUs of a wheel whose version names no target."""
        return stack.gpus

    def pin_for(self, stack: Stack) -> Pin:
        for pin in self.pin:
            if pin.suits(stack):
                return pin
        raise NoPin(
            f"{self.name} has no pin for torch {stack.torch} with CUDA {stack.cuda} yet.",
            f"Name a version, as in {self.name}==1.2.3, or another torch, or add a [[pin]].",
        )

    def applied(
        self,
        stack: Stack,
        platform: Platform,
        source: SourceChoice | None = None,
        variant: str = "",
    ) -> "Recipe":
        """The recipe with its overrides and a variant. With no source, those for any count."""
        return self._changed(self.changes_for(stack, platform, source, variant))

    def changes_for(
        self, stack: Stack, platform: Platform, source: SourceChoice | None, variant: str
    ) -> list[Changes]:
        if variant and variant not in self.variant:
            fix = "Leave out --variant."
            if self.variant:
                fix = suggest(variant, self.variant)
            raise BadInput(f"{self.name} has no variant '{variant}'.", fix)
        pin = source.pin if source else None
        unfit = source.unfit_patches if source else ()
        changes: list[Changes] = []
        for override in self.override:
            if override.pinned and not self.has_pin(pin):
                continue
            names = {PurePath(path).name for path in override.build.patches}
            if override.optional and names.intersection(unfit):
                continue
            if override.matches(stack, platform, pin):
                changes.append(override)
        if variant:
            changes.append(self.variant[variant])
        return changes

    def has_pin(self, pin: Pin | None) -> bool:
        """Whether this is one of the recipe's own pins, and not a source that the user named."""
        return pin in self.pin

    def check_platform(self, platform: Platform) -> None:
        if platform.name not in self.build.platforms:
            raise Unsuited(
                f"{self.name} cannot be built for {platform.name}, natively or as a cross build: "
                f"its recipe is for {', '.join(self.build.platforms)}.",
                "Install upstream's own wheel there.",
            )
        if platform.is_cross and not self.build.cross:
            raise Unsuited(
                f"{self.name} cannot be cross-built: its build runs programs for {platform.name}.",
                f"Build it on a machine that runs {platform.label}.",
            )

    def check_python(self, python: str) -> None:
        if not is_within(python_number(python), self.build.pythons):
            raise Unsuited(
                f"{self.name} cannot be built for Python {python}: its recipe is for "
                f"{self.build.pythons}.",
                "Choose another --python, or a later version of the package.",
            )

    def _changed(self, changes: Iterable[Changes]) -> "Recipe":
        tables = {name: getattr(self, name) for name in Changes.model_fields}
        for change in changes:
            for name, table in tables.items():
                tables[name] = _merged(table, getattr(change, name))
        return self.model_copy(update=tables)


class ProjectRecipe(Recipe):
    """`[tool.cuwheels]`, which also says what to build when no option does."""

    stacks: tuple[str, ...] = ()
    """Stacks, each by its name or by a path relative to the project."""
    pythons: tuple[Annotated[str, Field(pattern=PYTHON_VERSION)], ...] = ()
    """Python versions, such as ["3.12", "3.13"]."""
    gpus: ArchList | None = None
    """The GPUs to serve in place of the stack's, such as "8.0 9.0" or ["A100", "H100"]."""

    def gpus_on(self, stack: Stack) -> tuple[Arch, ...]:
        return self.gpus or stack.gpus


def _merged(base: Model, override: Model) -> Model:
    """Apply an override. Patches, flags and tables are added to; anything else is replaced."""
    changes = {}
    for name in override.model_fields_set:
        old = getattr(base, name)
        new = getattr(override, name)
        if isinstance(new, dict):
            changes[name] = old | new
        elif name in ("patches", "nvcc_flags"):
            changes[name] = old + new
        else:
            changes[name] = new
    return base.model_copy(update=changes)
