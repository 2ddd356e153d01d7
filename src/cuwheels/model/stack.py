"""A stack: the torch, toolchain and GPUs that wheels are built for.

A stack that cannot work is refused before anything is downloaded. What is unknown is let through,
since the resolver and the toolchain probe have the last word.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from packaging.version import Version
from pydantic import AfterValidator, Field, model_validator

from cuwheels.errors import BadInput, Unsuited
from cuwheels.model.arch import Arch, parse_archs
from cuwheels.model.base import ArchList, Model, VersionText
from cuwheels.model.facts import (
    Pairing,
    Toolkit,
    cuda_in_name,
    cuda_on_pypi,
    driver_for_toolkit,
    pairings,
    release_of,
)
from cuwheels.model.local_tag import LocalTag
from cuwheels.model.platforms import HOST_PLATFORM, PLATFORMS, PRIMARY_PLATFORM, Platform

PYTHON_VERSION = r"^3\.[1-9][0-9]t?$"


def _known_platform(name: str) -> str:
    if name not in PLATFORMS:
        raise ValueError(f"the platforms are {', '.join(PLATFORMS)}")
    return name


PlatformName = Annotated[str, AfterValidator(_known_platform)]
GccVersion = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)*$")]


class PlatformTable(Model):
    gpus: ArchList | None = None
    """The GPUs to serve there."""
    gcc: GccVersion | None = None
    """The gcc version there."""


class Stack(Model):
    format: Literal[1]
    """The version of this file format: `format = 1`."""
    torch: VersionText
    """The torch version, such as "2.12.0"."""
    torch_index: Annotated[str, Field(pattern=r"^(https?|file)://")] | None = None
    """The URL of the index to take torch from, in place of PyPI."""
    torch_wheels: tuple[str, ...] = ()
    """torch as wheel files or URLs, one per Python. A path is relative to the stack."""
    torch_recipe: str | None = None
    """The recipe that builds this stack's torch: a name, or a path relative to the stack."""
    cuda: Annotated[str, Field(pattern=r"^(12\.[0-9]+|13\.[0-9]+(\.[0-9]+)?)$")]
    """The toolkit, such as "12.9" or "13.3". CUDA 13 may name its update, as in "13.3.0"."""
    gcc: GccVersion = "13"
    """The gcc version, such as "13"."""
    glibc: Literal["2.17", "2.28", "2.34"] = "2.28"
    """The oldest glibc that wheels must run on, for their tag: `2.17`, `2.28` or `2.34`."""
    pythons: Annotated[
        tuple[Annotated[str, Field(pattern=PYTHON_VERSION)], ...], Field(min_length=1)
    ]
    """Python versions to lock, such as ["3.12", "3.14t"]. The first is the default."""
    gpus: ArchList
    """The GPUs to serve, such as "8.0 8.6 9.0"."""
    base_image: str = "ubuntu:24.04"
    """The container runner's base image. `CUWHEELS_BASE_IMAGE` wins over it."""
    platform: dict[PlatformName, PlatformTable] = Field(default={})
    """`[platform.NAME]` tables. Arm takes its GPUs and gcc from there, or else has its own."""

    @model_validator(mode="after")
    def _has_one_torch(self) -> Self:
        if sum(map(bool, (self.torch_index, self.torch_wheels, self.torch_recipe))) > 1:
            raise ValueError("give only one of torch-index, torch-wheels and torch-recipe")
        return self

    def on(self, platform: Platform) -> "Stack":
        """Return the stack with that platform's GPUs and gcc."""
        table = self.platform.get(platform.name, PlatformTable())
        usual_gpus = parse_archs(platform.gpus) if platform.gpus else self.gpus
        gpus = table.gpus or usual_gpus
        gcc = table.gcc or platform.gcc or self.gcc
        return self.model_copy(update={"gpus": gpus, "gcc": gcc})

    @property
    def takes_pypi_release(self) -> bool:
        elsewhere = self.torch_index or self.torch_wheels or self.torch_recipe
        return not (elsewhere or Version(self.torch).is_prerelease)

    @property
    def cuda_release(self) -> tuple[int, int]:
        version = Version(self.cuda)
        return version.major, version.minor

    @property
    def nvcc_has_seed(self) -> bool:
        return self.cuda_release >= (12, 9)

    @property
    def cuda_tag(self) -> str:
        return "cu{}{}".format(*self.cuda_release)

    @property
    def local_tag(self) -> LocalTag:
        torch = re.sub(r"[^a-z0-9]+", ".", Version(self.torch).public)
        return LocalTag("", torch, self.cuda_tag)

    @property
    def placeholders(self) -> dict[str, str]:
        return {
            "cuda": release_of(self.cuda),
            "cuda_major": str(self.cuda_release[0]),
            "ptx_driver": str(driver_for_toolkit(self.cuda) or "as new as the toolkit"),
        }


def check_stack(stack: Stack, pythons: Iterable[str], toolkit: Toolkit | None) -> None:
    cuda = _torchs_cuda(stack)
    if cuda:
        check_cuda_major(stack, cuda)
    pairing = _official_build(stack)
    for python in pythons:
        if pairing and pairing.has_python(python) is False:
            raise Unsuited(
                f"torch {stack.torch} has no wheel for Python {python}.",
                f"Choose a Python that it has: {pairing.facts['python'].value}.",
            )
    if toolkit and Version(stack.gcc).major > toolkit.newest_gcc:
        raise BadInput(
            f"gcc {stack.gcc} is too new for CUDA {stack.cuda}.",
            f"Use gcc {toolkit.newest_gcc} or older.",
        )


def check_platform(stack: Stack, platform: Platform) -> None:
    if stack.cuda_release[0] < platform.oldest_cuda:
        raise Unsuited(
            f"Wheels for {platform.name} need CUDA {platform.oldest_cuda}, not {stack.cuda}. "
            f"{platform.why_no_older_cuda}",
            "Choose another --stack.",
        )
    if platform.is_cross and platform == PRIMARY_PLATFORM:
        raise Unsuited(
            f"Wheels for {platform.name} cannot be built or checked on {HOST_PLATFORM.name}.",
            f"Use a machine that runs {platform.label}.",
        )


def check_cuda_major(stack: Stack, torchs_cuda: str) -> None:
    major = Version(torchs_cuda).major
    if major != stack.cuda_release[0]:
        fix = f"Use a CUDA {major} toolkit, or take another build of torch with --torch-index."
        builds = ", ".join(pairing.cuda for pairing in pairings(stack.torch))
        if builds:
            fix += f" PyTorch builds it for CUDA {builds}."
        raise BadInput(
            f"This torch {stack.torch} is built for CUDA {major}, which a CUDA {stack.cuda} "
            "toolkit cannot extend.",
            fix,
        )


def why_not_compiled(target: Arch, stack: Stack, toolkit: Toolkit | None) -> str | None:
    """The reason that the stack's nvcc has no such target, if it has none."""
    cuda = f"CUDA {release_of(stack.cuda)}"
    if target.suffix == "f" and stack.cuda_release < (12, 9):
        return f"family targets such as {target} need CUDA 12.9, and this is {cuda}"
    if toolkit is None or target.gpu in toolkit.gpus:
        return None
    if target.gpu < min(toolkit.gpus):
        return f"{cuda} removed everything below {min(toolkit.gpus)}"
    if target.gpu > max(toolkit.gpus):
        return f"{target.gpu} is too new for {cuda}, which ends at {max(toolkit.gpus)}"
    return f"{cuda} has no target {target.gpu}"


def _torchs_cuda(stack: Stack) -> str | None:
    if stack.torch_recipe:
        return stack.cuda
    named = cuda_in_name(" ".join([stack.torch, stack.torch_index or "", *stack.torch_wheels]))
    if named or stack.torch_index or stack.torch_wheels:
        return named
    return cuda_on_pypi(stack.torch)


def _official_build(stack: Stack) -> Pairing | None:
    if stack.torch_wheels or stack.torch_recipe or Version(stack.torch).is_prerelease:
        return None
    return next((p for p in pairings(stack.torch) if p.cuda == _torchs_cuda(stack)), None)


def check_python_version(python: str) -> str:
    if not re.fullmatch(PYTHON_VERSION, python):
        raise BadInput(
            f"Cannot build for Python {python!r}.", "Give 3.10 or later, as in 3.12 or 3.14t."
        )
    return python


def parse_pythons(texts: Iterable[str]) -> list[str]:
    """Read the values of --python, each of which may list several versions."""
    words = [word for text in texts for word in re.split(r"[,;\s]+", text.strip())]
    return list(dict.fromkeys(map(check_python_version, words)))
