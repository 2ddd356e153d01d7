"""Resolving a recipe, a stack and the user's options into one build, with no side effects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from string import Template

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.spec.archs import Arch, dialects, merge, parse_archs
from cuwheels.spec.catalog import Patch, RecipeFile, StackFile
from cuwheels.spec.facts import Toolkit, known_toolkit
from cuwheels.spec.feasibility import check_stack, why_not_compiled
from cuwheels.spec.recipe import Cuda, Pin, Recipe
from cuwheels.spec.stack import PYTHON_VERSION, Stack


@dataclass(frozen=True)
class GpuRequest:
    gpus: tuple[Arch, ...]
    origin: str
    """Such as "--archs", "TORCH_CUDA_ARCH_LIST" or "stack". Only a stack's may go unserved."""


@dataclass(frozen=True)
class Selection:
    """The source to build."""

    pin: Pin
    label: str = ""
    """Joins the local tag when the version alone would not tell it from a release."""


@dataclass(frozen=True)
class Plan:
    recipe_file: RecipeFile
    stack_file: StackFile
    recipe: Recipe
    """With the overrides for this version and torch applied."""
    source: Selection
    python: str
    gpu_origin: str
    served_by: dict[Arch, Arch | None]
    version: str

    @property
    def name(self) -> str:
        return self.recipe_file.name

    @property
    def pin(self) -> Pin:
        return self.source.pin

    @property
    def stack(self) -> Stack:
        return self.stack_file.stack

    @property
    def patches(self) -> tuple[Patch, ...]:
        return tuple(self.recipe_file.patches[path] for path in self.recipe.build.patches)

    @property
    def targets(self) -> tuple[Arch, ...]:
        return _targets(self.served_by)

    @property
    def build_env(self) -> dict[str, str]:
        values = {**dialects(self.targets), "version": self.pin.version}
        env = {"TORCH_CUDA_ARCH_LIST": "${archs_torch}", **self.recipe.build.env}
        return {name: Template(value).substitute(values) for name, value in env.items()}

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        """Added to every nvcc compile. The first keeps process ids out of the object."""
        return ("--objdir-as-tempdir", *self.recipe.cuda.nvcc_flags)

    @property
    def cpu_minutes(self) -> float | None:
        per_target = self.recipe.cost.cpu_minutes_per_target
        return per_target and per_target * len(self.targets)

    @property
    def notes(self) -> list[str]:
        if self.stack.nvcc_has_seed:
            return []
        return ["Reproducibility is unproven: below CUDA 12.9, nvcc has no seed option."]


def requested_gpus(
    option: str | None, environment: str | None, native: Callable[[], list[str]]
) -> GpuRequest | None:
    """What the user asked for, if anything."""
    if option is not None:
        return GpuRequest(parse_archs(option, native), "--archs")
    if environment and environment.strip():
        try:
            return GpuRequest(parse_archs(environment, native), "TORCH_CUDA_ARCH_LIST")
        except BadInput as error:
            raise BadInput(f"TORCH_CUDA_ARCH_LIST: {error.message}", error.fix) from None
    return None


def make_plan(
    recipe_file: RecipeFile,
    stack_file: StackFile,
    request: GpuRequest | None = None,
    python: str | None = None,
    source: Selection | None = None,
    toolkit: Toolkit | None = None,
) -> Plan:
    """`toolkit` is what the real one said of itself, which wins over the table of facts."""
    stack = stack_file.stack
    request = request or GpuRequest(stack.gpus, "stack")
    python = check_python_version(python or stack.pythons[0])
    toolkit = toolkit or known_toolkit(stack.cuda)
    check_stack(stack, [python], toolkit)
    source = source or Selection(choose_pin(recipe_file.recipe, stack))
    recipe = recipe_file.recipe.for_versions(source.pin.version, stack.torch)

    def serve(gpus: tuple[Arch, ...]) -> dict[Arch, Arch | None]:
        closest = {gpu: _target_for(gpu, recipe.cuda) for gpu in gpus}
        return {
            g: t if t and not why_not_compiled(t, stack, toolkit) else None
            for g, t in closest.items()
        }

    served_by = serve(request.gpus)
    unserved = [gpu for gpu, target in served_by.items() if target is None]
    if unserved and (request.origin != "stack" or len(unserved) == len(served_by)):
        reason = why_not_compiled(unserved[0], stack, toolkit) or _what_it_builds(recipe.cuda)
        raise BadInput(
            f"{recipe.name} cannot be built for {' '.join(map(str, unserved))} "
            f"(from {request.origin}): {reason}.",
            "Pass --archs with GPUs that it can serve, or choose another --stack.",
        )

    parts = [source.label, stack.local_tag]
    if (targets := _targets(served_by)) != _targets(serve(stack.gpus)):
        parts += [f"sm{t.digits}{'ptx' if t.ptx else ''}" for t in targets]
    version = f"{Version(source.pin.version).public}+{'.'.join(filter(None, parts))}"
    return Plan(recipe_file, stack_file, recipe, source, python, request.origin, served_by, version)


def check_python_version(python: str) -> str:
    if not re.fullmatch(PYTHON_VERSION, python):
        raise BadInput(f"Cannot build for Python {python!r}.", "Give 3.10 or later, as in 3.12.")
    return python


def choose_pin(recipe: Recipe, stack: Stack) -> Pin:
    for pin in recipe.pin:
        if SpecifierSet(pin.torch).contains(Version(stack.torch).base_version):
            return pin
    raise BadInput(
        f"{recipe.name} has no pin for torch {stack.torch}.",
        "Name a version with --ref, choose another --stack, or add a [[pin]] to the recipe.",
    )


def _target_for(wanted: Arch, cuda: Cuda) -> Arch | None:
    """The closest target that runs on a GPU; a suffix asks for exactly that target."""
    if cuda.targets is not None and wanted in cuda.targets:
        return wanted
    if wanted == wanted.gpu:
        usable = [t for t in cuda.targets or [wanted] if t.cubin_runs_on(wanted)]
        return max(usable, default=None)
    suffixes = {wanted.suffix, "+PTX" if wanted.ptx else ""} - {""}
    known = cuda.targets is None or bool({wanted.gpu, replace(wanted, ptx=False)} & {*cuda.targets})
    return wanted if known and suffixes <= set(cuda.suffixes) else None


def _targets(served_by: dict[Arch, Arch | None]) -> tuple[Arch, ...]:
    return merge(filter(None, served_by.values()))


def _what_it_builds(cuda: Cuda) -> str:
    targets = " ".join(map(str, cuda.targets)) if cuda.targets else "any target"
    suffixes = f"the suffixes {', '.join(cuda.suffixes)}" if cuda.suffixes else "no suffix"
    return f"it builds {targets}, with {suffixes}"
