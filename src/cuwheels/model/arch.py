"""GPU architectures: every spelling of them, and which code runs on which GPU."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from cuwheels.errors import BadInput

# A name stands for its GPUs. Unlike in torch, it does not also ask for PTX.
GENERATIONS = {
    "maxwell": "5.0 5.2",
    "pascal": "6.0 6.1",
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0 8.6",
    "ampere+tegra": "8.7",
    "ada": "8.9",
    "lovelace": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 10.3 12.0 12.1",
    "blackwell+tegra": "11.0",
}
# Products, as their boxes and nvidia-smi name them. The first match counts.
PRODUCTS = {
    "8.9": r"rtx ?40[5-9]0|rtx ?\d{4} ada(?: generation)?|l4|l20|l40s?",
    "7.0": r"v100s?|titan v",
    "7.5": r"t4g?|quadro rtx ?[4-8]000|rtx ?20[6-8]0|gtx ?16[56]0|titan rtx",
    "8.0": r"a100|a800|a30",
    "8.6": r"rtx ?30[5-9]0|(?:rtx ?)?a(?:2000|4000|4500|5000|5500|6000)|a2|a10g?|a16|a40",
    "8.7": r"(?:agx )?orin(?: nx| nano)?",
    "9.0": r"h100|h200|h800|h20(?: 3e)?|gh200",
    "10.0": r"b100|b200|gb200",
    "10.3": r"b300|gb300",
    "11.0": r"(?:agx )?thor",
    "12.0": r"rtx ?50[5-9]0|rtx pro ?\d{4}(?: blackwell)?",
    "12.1": r"gb10|dgx spark",
}
_BRANDS = r"(?:(?:nvidia|geforce|tesla|jetson) )*"
_EDITIONS = r"(?: ?(?:ti|super|d|ac|nvl|pcie|sxm\d?|hbm\de?|\d+ ?gb?|laptop gpu|\w+ edition))*"
# Tegra chips share no machine code with other GPUs.
TEGRA = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0)}
_TOKEN = re.compile(r"(sm_?|compute_?)?([3-9]|[1-9][0-9])\.?([0-9])([af]?)(\+ptx)?")
_SPELLINGS = "Write architectures like 8.6, sm_86, 9.0a, 12.0f, 9.0+PTX, Hopper, H100 or native."
Route = Literal["native", "compatible", "ptx", "none"]


@dataclass(frozen=True, order=True)
class Arch:
    """A GPU's compute capability, or a target to compile for."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def digits(self) -> str:
        return f"{self.major}{self.minor}{self.suffix}"

    @property
    def sm(self) -> str:
        return f"sm_{self.digits}"

    @property
    def compute(self) -> str:
        return f"compute_{self.digits}"

    @property
    def gpu(self) -> "Arch":
        return Arch(self.major, self.minor)

    def cubin_runs_on(self, gpu: "Arch") -> bool:
        if self.gpu == gpu.gpu:
            return True
        if self.suffix == "a" or {(self.major, self.minor), (gpu.major, gpu.minor)} & TEGRA:
            return False
        return self.major == gpu.major and self.minor < gpu.minor

    def ptx_runs_on(self, gpu: "Arch") -> bool:
        if self.suffix:
            return self.cubin_runs_on(gpu)
        return self.gpu <= gpu.gpu


def code_for(gpu: Arch, cubins: Iterable[Arch], ptx: Iterable[Arch]) -> tuple[Route, Arch | None]:
    """Return how the driver would run on a GPU, and the target whose code it would pick."""
    cubin = max((target for target in cubins if target.cubin_runs_on(gpu)), default=None)
    if cubin and cubin.gpu == gpu:
        return "native", cubin
    if cubin:
        return "compatible", cubin
    virtual = max((target for target in ptx if target.ptx_runs_on(gpu)), default=None)
    if virtual:
        return "ptx", virtual
    return "none", None


def serves(targets: Sequence[Arch], gpu: Arch) -> bool:
    """Whether a build for a list such as "8.0 9.0+PTX" runs on the GPU."""
    return code_for(gpu, targets, [target for target in targets if target.ptx])[0] != "none"


def names_of_code_for(gpu: Arch) -> list[str]:
    """All machine code and PTX that runs on a GPU, such as sm_80 and compute_75."""
    parts = product(range(5, gpu.major + 1), range(10), ("", "a", "f"))
    targets = [Arch(*each) for each in parts]
    cubins = [target.sm for target in targets if target.cubin_runs_on(gpu)]
    return [*cubins, *(target.compute for target in targets if target.ptx_runs_on(gpu))]


def parse_archs(text: str, native: Callable[[], list[str]] = list) -> tuple[Arch, ...]:
    """Parse a list of architectures. `native` is called only if the list asks for it."""
    plain = _without_products(re.sub(r"\s*\+\s*", "+", text))
    archs = []
    for token in re.findall(r"[^\s;,\"']+", plain):
        archs += _archs_named(token, native)
    if not archs:
        raise BadInput(f"The architecture list {text!r} is empty.", _SPELLINGS)
    return merge_archs(archs)


def _archs_named(token: str, native: Callable[[], list[str]]) -> list[Arch]:
    """Expand one word of a list. After the name of several GPUs, +PTX is for the newest."""
    name = token.lower().removesuffix("+ptx")
    if name == "native":
        capabilities = native()
    elif name in GENERATIONS:
        capabilities = GENERATIONS[name].split()
    else:
        return [parse_arch(token)]
    if not capabilities:
        fix = "Name the GPUs instead, as in --archs 8.6."
        raise BadInput("'native' needs a GPU, and none was found.", fix)
    *older, newest = sorted(map(parse_arch, capabilities))
    return [*older, replace(newest, ptx=name != token.lower())]


def _without_products(text: str) -> str:
    """Replace each product's name, which may be several words, by its compute capability."""
    for gpu, names in PRODUCTS.items():
        pattern = rf"(?i)(?<![\w.]){_BRANDS}(?:{names}){_EDITIONS}(?![\w.])"
        text = re.sub(pattern.replace(" ", r"[\s_-]"), gpu, text)
    return text


def parse_gpu(text: str) -> Arch:
    """One GPU, by its compute capability or its name."""
    return parse_arch(_without_products(text)).gpu


def parse_arch(token: str) -> Arch:
    match = _TOKEN.fullmatch(token.strip().lower())
    if not match:
        raise BadInput(f"{token!r} is not a GPU architecture.", _SPELLINGS)
    prefix, major, minor, suffix, ptx = match.groups()
    has_ptx = bool(ptx) or (prefix or "").startswith("compute")
    arch = Arch(int(major), int(minor), suffix, has_ptx)
    first_major = {"a": 9, "f": 10}.get(suffix, 0)
    if arch.major < first_major:
        raise BadInput(
            f"{token!r} does not exist: the suffix '{suffix}' starts at {first_major}.0.",
            f"Write {arch.gpu}.",
        )
    return arch


def merge_archs(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sort, dropping repeats; 9.0+PTX already includes 9.0."""
    unique = set(archs)
    return tuple(sorted(a for a in unique if a.ptx or replace(a, ptx=True) not in unique))


def dialects(targets: Iterable[Arch]) -> dict[str, str]:
    """The target list as each build system spells it, by its placeholder in recipes."""
    targets = tuple(targets)
    return {
        "archs_torch": ";".join(map(str, targets)),
        "archs_spaced": " ".join(map(str, targets)),
        "archs_digits": ";".join(arch.digits for arch in targets),
        "archs_cmake": ";".join(arch.digits + ("" if arch.ptx else "-real") for arch in targets),
    }
