"""The platforms that wheels are built for. No other module names a processor."""

import platform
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
    largest_page: int
    """The largest page size, in bytes, that its kernels use."""
    isa_property: int | None = None
    """The ELF property in which a binary declares the instruction set level that it needs."""
    isa_level_prefix: str = ""
    gpus: str | None = None
    gcc: str | None = None
    """These two replace a stack's own, unless it has a table for this platform."""
    oldest_cuda: int = 12
    why_no_older_cuda: str = ""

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

    @property
    def is_cross(self) -> bool:
        """Whether this machine has another processor."""
        return self != HOST_PLATFORM

    @property
    def toolchain_lock(self) -> str:
        if not self.is_cross:
            return "toolchain"
        return f"toolchain-from-{HOST_PLATFORM.machine}"

    @property
    def suffix(self) -> str:
        """What is added to the names of its files and CI jobs. x86_64 adds nothing."""
        return "" if self == PRIMARY_PLATFORM else f"-{self.machine}"

    def manylinux_tag(self, glibc: str) -> str:
        return f"manylinux_{glibc.replace('.', '_')}_{self.machine}"


# Only x86_64 can cross-build, and NVIDIA publishes the driver's stubs only for it.
PRIMARY_PLATFORM = Platform(
    machine="x86_64",
    conda_subdir="linux-64",
    cuda_target="x86_64-linux",
    elf_machine="EM_X86_64",
    baseline_marches=("x86-64", "nocona"),
    largest_page=4096,
    isa_property=0xC0008002,
    isa_level_prefix="x86-64-v",
)
ARM = Platform(
    machine="aarch64",
    conda_subdir="linux-aarch64",
    cuda_target="sbsa-linux",
    elf_machine="EM_AARCH64",
    baseline_marches=("armv8-a",),
    largest_page=65536,
    gpus="9.0 10.0 10.3 11.0 12.1",
    gcc="14",
    oldest_cuda=13,
    why_no_older_cuda="Before that, Jetson had a toolkit of its own: JetPack 6 is not served.",
)
PLATFORMS = {each.name: each for each in [PRIMARY_PLATFORM, ARM]}
HOST_PLATFORM = PLATFORMS.get(f"linux-{platform.machine()}", PRIMARY_PLATFORM)
_OTHER_NAMES = {"amd64": PRIMARY_PLATFORM, "arm64": ARM}


def platform_named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise BadInput(f"'{name}' is not a platform.", f"Choose from: {', '.join(PLATFORMS)}.")
    return PLATFORMS[name]


def parse_platforms(texts: Iterable[str]) -> list[Platform]:
    """The platforms that a user names, or else this machine's."""
    words = [word for text in texts for word in re.split(r"[,\s]+", text.strip())]
    return list(dict.fromkeys(map(_parse_platform, words))) or [HOST_PLATFORM]


def _parse_platform(text: str) -> Platform:
    """Also take what people know from Docker and `uname`, such as linux/arm64 or aarch64."""
    machine = re.sub(r"^linux[-_/]", "", text.lower()).replace("-", "_")
    return _OTHER_NAMES.get(machine) or PLATFORMS.get(f"linux-{machine}") or platform_named(text)


def platforms_of(tags: Iterable[Tag]) -> list[Platform]:
    """Those that a wheel's tags name. A pure wheel names none."""
    specific = [tag for tag in tags if tag.platform != "any"]
    return [each for each in PLATFORMS.values() if tags_for_machine(specific, each.machine)]


def tags_for_machine(tags: Iterable[Tag], machine: str) -> set[Tag]:
    """Those of a wheel's tags that suit glibc Linux on that processor."""
    suitable = re.compile(rf"any|(many)?linux\w*_{re.escape(machine)}")
    return {tag for tag in tags if suitable.fullmatch(tag.platform)}
