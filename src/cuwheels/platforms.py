"""The platforms that wheels are built for. No other module names a processor."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.tags import Tag

from cuwheels.errors import BadInput


@dataclass(frozen=True)
class Platform:
    machine: str
    """The processor, as `uname -m` and wheel tags name it."""
    conda_subdir: str
    cuda_target: str
    """The toolkit's directory under `targets/`."""
    elf_machine: str
    baseline_marches: tuple[str, ...]
    """The values of gcc's -march that every such processor meets."""
    isa_property: int
    """The ELF property in which a binary declares the instruction set level that it needs."""
    isa_level_prefix: str

    @property
    def name(self) -> str:
        return f"linux-{self.machine}"

    @property
    def label(self) -> str:
        return f"Linux {self.machine}"

    @property
    def triplet(self) -> str:
        return f"{self.machine}-conda-linux-gnu"

    @property
    def marker(self) -> str:
        return f"sys_platform == 'linux' and platform_machine == '{self.machine}'"

    def manylinux_tag(self, glibc: str) -> str:
        return f"manylinux_{glibc.replace('.', '_')}_{self.machine}"


DEFAULT_PLATFORM = Platform(
    machine="x86_64",
    conda_subdir="linux-64",
    cuda_target="x86_64-linux",
    elf_machine="EM_X86_64",
    baseline_marches=("x86-64", "nocona"),
    isa_property=0xC0008002,
    isa_level_prefix="x86-64-v",
)
PLATFORMS = {each.name: each for each in [DEFAULT_PLATFORM]}


def platform_named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise BadInput(f"'{name}' is not a platform.", f"Choose from: {', '.join(PLATFORMS)}.")
    return PLATFORMS[name]


def tags_for_machine(tags: Iterable[Tag], machine: str) -> set[Tag]:
    """Those of a wheel's tags that suit glibc Linux on that processor."""
    suitable = re.compile(rf"any|(many)?linux\w*_{re.escape(machine)}")
    return {tag for tag in tags if suitable.fullmatch(tag.platform)}
