"""Whether a wheel fits a stack, as far as can be told with no torch at hand."""

import re
from collections.abc import Sequence
from itertools import chain

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.check.distribution import Distribution
from cuwheels.check.target_env import is_met
from cuwheels.model.arch import Arch
from cuwheels.model.platforms import Platform
from cuwheels.model.stack import Stack
from cuwheels.wheel.coverage import best_coverage
from cuwheels.wheel.symbols import STABLE_TORCH_PREFIXES

# As in +cu12torch2.8cxx11abiTRUE and +pt28cu128.
_TORCH_IN_TAG = re.compile(r"(?:torch|pt)(\d+(?:\.\d+)?)")


def why_unfit(
    dist: Distribution, stack: Stack, python: str, platform: Platform, gpus: Sequence[Arch]
) -> str | None:
    """Return the reason, in words that can follow "its wheel", or None if it fits."""
    required = dist.requirements_on(python, platform.machine)
    torch_pins = [each for each in required if canonicalize_name(each.name) == "torch"]
    for pin in torch_pins:
        if not is_met(pin, stack.torch):
            return f"requires torch{pin.specifier}"
    major = stack.cuda_release[0]
    if dist.cuda_majors and major not in dist.cuda_majors:
        majors = " and ".join(map(str, dist.cuda_majors))
        return f"is for CUDA {majors}, and this torch for CUDA {major}"
    is_exact = any(rule.operator == "==" for pin in torch_pins for rule in pin.specifier)
    named = _TORCH_IN_TAG.search(dist.path.name.partition("+")[2])
    symbols = chain.from_iterable(dist.torch_symbols.values())
    if not is_exact and not all(name.startswith(STABLE_TORCH_PREFIXES) for name in symbols):
        if not named:
            return "uses the C++ interface of a torch that it does not name"
        if named[1].replace(".", "") not in _spellings(stack.torch):
            return f"is for another torch, {named[0]}"
    code = dist.with_device_code
    lacking = [str(gpu) for gpu in gpus if code and not best_coverage(code, gpu.gpu).is_served]
    if lacking:
        return f"has no code for {' '.join(lacking)}"
    return None


def _spellings(torch: str) -> set[str]:
    major, minor, *rest = Version(torch).release
    return {f"{major}{minor}", f"{major}{minor}{''.join(map(str, rest))}"}
