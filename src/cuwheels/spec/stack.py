"""A stack: the torch, toolchain and GPUs that wheels are built for."""

import re
from typing import Annotated, Literal, Self

from packaging.version import Version
from pydantic import Field, model_validator

from cuwheels.spec.document import ArchList, Model, VersionText
from cuwheels.spec.facts import driver_for_toolkit, release_of

PLATFORM = "linux-x86_64"
PYTHON_VERSION = r"^3\.[1-9][0-9]$"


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
    gcc: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)*$")] = "13"
    """The gcc version, such as "13"."""
    glibc: Literal["2.17", "2.28", "2.34"] = "2.28"
    """The oldest glibc that wheels must run on. It sets the manylinux tag."""
    pythons: Annotated[
        tuple[Annotated[str, Field(pattern=PYTHON_VERSION)], ...], Field(min_length=1)
    ]
    """Python versions to lock, such as ["3.12"]. The first is the default."""
    gpus: ArchList
    """The GPUs to serve, such as "8.0 8.6 9.0"."""
    base_image: str = "ubuntu:24.04"
    """The container runner's base image. `CUWHEELS_BASE_IMAGE` wins over it."""

    @model_validator(mode="after")
    def _has_one_torch(self) -> Self:
        if sum(map(bool, (self.torch_index, self.torch_wheels, self.torch_recipe))) > 1:
            raise ValueError("give only one of torch-index, torch-wheels and torch-recipe")
        return self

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
    def local_tag(self) -> str:
        torch = re.sub(r"[^a-z0-9]+", ".", Version(self.torch).public)
        return f"torch{torch}.{self.cuda_tag}"

    @property
    def placeholders(self) -> dict[str, str]:
        return {
            "cuda": release_of(self.cuda),
            "cuda_major": str(self.cuda_release[0]),
            "ptx_driver": str(driver_for_toolkit(self.cuda) or "as new as the toolkit"),
        }

    @property
    def platform_tag(self) -> str:
        return f"manylinux_{self.glibc.replace('.', '_')}_x86_64"
