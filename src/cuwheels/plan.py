"""Resolving a recipe, a stack and the user's options into one build, with no side effects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from string import Template

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.spec.archs import Arch, dialects, merge, parse_archs
from cuwheels.spec.catalog import RecipeFile, StackFile
from cuwheels.spec.recipe import Cuda, Pin, Recipe
from cuwheels.spec.stack import PYTHON_VERSION, Stack

OLDEST_GPU = Arch(7, 5)  # of CUDA 13


@dataclass(frozen=True)
class GpuRequest:
    gpus: tuple[Arch, ...]
    origin: str
    """Where the list came from: "--archs", "TORCH_CUDA_ARCH_LIST", "stack" or "record"."""


@dataclass(frozen=True)
class Plan:
    recipe_file: RecipeFile
    stack_file: StackFile
    pin: Pin
    python: str
    gpu_origin: str
    served_by: dict[Arch, Arch | None]
    version: str

    @property
    def name(self) -> str:
        return self.recipe_file.name

    @property
    def recipe(self) -> Recipe:
        return self.recipe_file.recipe

    @property
    def stack(self) -> Stack:
        return self.stack_file.stack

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


def requested_gpus(
    stack: Stack, option: str | None, environment: str | None, native: Callable[[], list[str]]
) -> GpuRequest:
    if option is not None:
        return GpuRequest(parse_archs(option, native), "--archs")
    if environment and environment.strip():
        try:
            return GpuRequest(parse_archs(environment, native), "TORCH_CUDA_ARCH_LIST")
        except BadInput as error:
            raise BadInput(f"TORCH_CUDA_ARCH_LIST: {error.message}", error.fix) from None
    return GpuRequest(stack.gpus, "stack")


def make_plan(
    recipe_file: RecipeFile, stack_file: StackFile, request: GpuRequest, python: str | None = None
) -> Plan:
    recipe, stack = recipe_file.recipe, stack_file.stack
    python = check_python_version(python or stack.pythons[0])
    pin = choose_pin(recipe, stack)
    served_by = {gpu: _target_for(gpu, recipe.cuda) for gpu in request.gpus}
    unserved = [gpu for gpu, target in served_by.items() if target is None]
    if unserved and (request.origin != "stack" or len(unserved) == len(served_by)):
        raise _cannot_serve(recipe, unserved, request.origin)

    tag = stack.local_tag
    targets = _targets(served_by)
    if targets != _targets({gpu: _target_for(gpu, recipe.cuda) for gpu in stack.gpus}):
        tag += "".join(f".sm{t.digits}{'ptx' if t.ptx else ''}" for t in targets)
    version = f"{Version(pin.version).public}+{tag}"
    return Plan(recipe_file, stack_file, pin, python, request.origin, served_by, version)


def check_python_version(python: str) -> str:
    if not re.fullmatch(PYTHON_VERSION, python):
        raise BadInput(f"Cannot build for Python {python!r}.", "Give 3.10 or later, as in 3.12.")
    return python


def choose_pin(recipe: Recipe, stack: Stack) -> Pin:
    for pin in recipe.pin:
        if SpecifierSet(pin.torch).contains(stack.torch, prereleases=True):
            return pin
    raise BadInput(
        f"{recipe.name} has no pin for torch {stack.torch}.",
        "Choose another --stack, or add a [[pin]] for this torch to the recipe.",
    )


def _target_for(wanted: Arch, cuda: Cuda) -> Arch | None:
    """The closest target that runs on a GPU; a suffix asks for exactly that target."""
    if wanted.gpu < OLDEST_GPU:
        return None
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


def _cannot_serve(recipe: Recipe, gpus: list[Arch], origin: str) -> BadInput:
    cuda = recipe.cuda
    if min(gpus) < OLDEST_GPU:
        reason = f"CUDA 13 removed everything below {OLDEST_GPU}"
    else:
        targets = " ".join(map(str, cuda.targets)) if cuda.targets else "any target"
        suffixes = f"the suffixes {', '.join(cuda.suffixes)}" if cuda.suffixes else "no suffix"
        reason = f"it builds {targets}, with {suffixes}"
    return BadInput(
        f"{recipe.name} cannot be built for {' '.join(map(str, gpus))} (from {origin}): {reason}.",
        "Pass --archs with GPUs that it can serve.",
    )
