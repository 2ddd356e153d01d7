"""Compatibility facts about torch builds, CUDA toolkits and GPUs, from `facts.toml`."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch, parse_arch, parse_archs, serves

FACT_NAMES = {
    "python": "Python",
    "cudnn": "cuDNN",
    "nccl": "NCCL",
    "archs_linux": "Archs, Linux wheel",
    "archs_windows": "Archs, Windows wheel",
    "minimum_driver": "Minimum driver",
    "toolkit_driver_linux": "Toolkit driver, Linux",
    "toolkit_driver_windows": "Toolkit driver, Windows",
    "index": "Wheel index",
}


@dataclass(frozen=True)
class Fact:
    value: str | None = None
    status: str = "unknown"
    source: str | None = None
    date: str | None = None


@dataclass(frozen=True)
class Pairing:
    """One official build: a torch release with a CUDA version."""

    torch: str
    cuda: str
    on_pypi: bool
    facts: dict[str, Fact]

    def has_python(self, python: str) -> bool | None:
        listed = self.facts["python"].value or ""
        if python.endswith("t"):  # the sources do not list every free-threaded build
            return python in listed or None
        span = re.match(r"(\S+) to ([\d.]+)", listed)
        if not span:
            return None
        return Version(span[1]) <= Version(python) <= Version(span[2])

    def serves(self, gpu: Arch) -> bool | None:
        archs = self.facts["archs_linux"].value
        if archs is None:
            return None
        return serves(parse_archs(archs), gpu)

    def runs_on_driver(self, branch: int) -> bool | None:
        minimum = self.facts["minimum_driver"].value
        return None if minimum is None else branch >= int(minimum)


@dataclass(frozen=True)
class Toolkit:
    gpus: tuple[Arch, ...]
    newest_gcc: int


@dataclass(frozen=True)
class Miscompile:
    """A fault of some CUDA compilers that gives wrong results and no error."""

    effect: str
    source: str
    toolkits: str
    ptxas: str
    """The versions that have it, as a stack names them and as a cubin does."""
    targets: str = ""
    """If it shows only on some."""

    def shows_on(self, target: Arch) -> bool:
        return not self.targets or target.gpu in parse_archs(self.targets)

    def __str__(self) -> str:
        return f"{self.effect} ({self.source})"


def release_of(version: str) -> str:
    """2.12.0 and 2.12.0.dev20260301+cu130 are both of release 2.12."""
    parsed = Version(version)
    return f"{parsed.major}.{parsed.minor}"


def pairings(torch: str | None = None) -> list[Pairing]:
    return [
        Pairing(release, cuda, cuda == builds["pypi"], _facts_of(release, cuda))
        for release, builds in _data()["torch"].items()
        for cuda in builds["cuda"].split()
        if torch is None or release == release_of(torch)
    ]


def cuda_on_pypi(torch: str) -> str | None:
    return next((pairing.cuda for pairing in pairings(torch) if pairing.on_pypi), None)


def matching_pairings(
    torch: str | None, cuda: str | None, gpu: Arch | None, driver: int | None
) -> list[Pairing]:
    """The builds that are not known to lack the GPU or to need a newer driver."""
    return [
        pairing
        for pairing in pairings(torch)
        if cuda is None or f"{pairing.cuda}.".startswith(f"{cuda}.")
        if gpu is None or pairing.serves(gpu) is not False
        if driver is None or pairing.runs_on_driver(driver) is not False
    ]


def comes_with_torch(name: str) -> bool:
    """Whether torch pins this package exactly, so that another version means another torch."""
    return name in ("torch", "triton", "cuda-toolkit") or name.startswith("nvidia-")


def cuda_in_name(text: str) -> str | None:
    """12.6, from a local tag or an index URL that ends in cu126."""
    match = re.search(r"\bcu(1\d)(\d)\b", text.replace("%2B", "+"))
    return f"{match[1]}.{match[2]}" if match else None


def torch_index(cuda: str, nightly: bool = False) -> str:
    template: str = next(row["index"] for row in _data()["facts"]["rows"] if "index" in row)
    tag = f"cu{release_of(cuda).replace('.', '')}"
    return template.format(cu=f"nightly/{tag}" if nightly else tag)


def known_toolkit(cuda: str) -> Toolkit | None:
    row = _data()["toolkit"].get(release_of(cuda))
    if not row:
        return None
    return Toolkit(parse_archs(row["gpus"]), row["gcc"])


def driver_for_toolkit(cuda: str) -> int | None:
    drivers = {release: row["driver"] for release, row in _data()["toolkit"].items()}
    driver: int | None = (drivers | _data()["driver_level"]).get(release_of(cuda))
    return driver


def cuda_level(text: str) -> str | None:
    """12.8, from 12.8 as nvidia-smi shows it or from 12080 as torch's messages give it."""
    if re.fullmatch(r"1\d0\d0", text):
        return f"{text[:2]}.{text[3]}"
    if not re.fullmatch(r"1\d\.\d(\.\d+)?", text):
        return None
    return release_of(text)


def driver_branch(typed: str) -> int:
    """The branch that --driver names, by its version or by the newest CUDA that it has."""
    text = typed.strip()
    if re.fullmatch(r"[3-9]\d\d(\.\d+)*", text):
        return int(text.partition(".")[0])
    level = cuda_level(text)
    branch = level and driver_for_toolkit(level)
    if branch:
        return branch
    known = "not a driver's version"
    if level:
        known = f"CUDA {level}, whose driver is not known here"
    raise BadInput(
        f"--driver {typed} is {known}.", "Give the Driver Version of nvidia-smi, like 580.95.05."
    )


def first_toolkit_for(gpu: Arch) -> str | None:
    """The oldest toolkit that compiles for a GPU; None if the oldest one known does already."""
    rows = _data()["toolkit"]
    first = next((cuda for cuda, row in rows.items() if gpu in parse_archs(row["gpus"])), None)
    return None if first == next(iter(rows)) else first


def release_for_torch(name: str, torch: str) -> str | None:
    """The version on PyPI of a package that goes with this torch; for "cuda", that of its CUDA."""
    release: str | None = _data()["pypi"].get(torch.partition("+")[0], {}).get(name)
    return release


def minimum_driver(cuda: str) -> int | None:
    """The oldest driver branch that runs cubins of this CUDA major."""
    major = f"{Version(cuda).major}."
    rows = (row for row in _data()["facts"]["rows"] if "minimum_driver" in row)
    return next((int(row["minimum_driver"]) for row in rows if row["cuda"].startswith(major)), None)


def driver_for_ptx(isa: tuple[int, int]) -> int | None:
    """The oldest driver branch that compiles such PTX; None if it is newer than any known."""
    rows = _data()["toolkit"].values()
    return next((row["driver"] for row in rows if Version(row["isa"]).release >= isa), None)


def miscompiles_of_toolkit(cuda: str, targets: Collection[Arch]) -> list[Miscompile]:
    """A version such as 13.2 stands for its newest update, which is what a new lock takes."""
    version = cuda if len(Version(cuda).release) > 2 else f"{cuda}.99"
    known = (each for each in _miscompiles() if SpecifierSet(each.toolkits).contains(version))
    return [each for each in known if any(map(each.shows_on, targets))]


def miscompiles_of_ptxas(version: str, target: Arch) -> list[Miscompile]:
    known = (each for each in _miscompiles() if SpecifierSet(each.ptxas).contains(version))
    return [each for each in known if each.shows_on(target)]


def _miscompiles() -> list[Miscompile]:
    return [Miscompile(**row) for row in _data()["miscompile"]]


def gpu_examples() -> dict[Arch, str]:
    return {parse_arch(gpu): names for gpu, names in _data()["gpu"].items()}


def _facts_of(torch: str, cuda: str) -> dict[str, Fact]:
    facts = dict.fromkeys(FACT_NAMES, Fact())
    for row in _data()["facts"]["rows"]:
        if torch in row.get("torch", torch).split() and cuda in row.get("cuda", cuda).split():
            source = _data()["source"][row["source"]]
            for name in row.keys() & facts.keys():
                value = torch_index(cuda) if name == "index" else row[name]
                facts[name] = Fact(value, source["status"], source["where"], source["date"])
    return facts


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("facts.toml").read_text(encoding="utf-8"))
