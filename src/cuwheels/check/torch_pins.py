"""Advice to install a version of something, which never names one that torch refuses."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheels.check.remedies import Setup
from cuwheels.model.nvidia import torch_pins, torch_releases

Pins = Mapping[str, SpecifierSet]


def pins_of(setup: Setup) -> Pins:
    if not setup.torch:
        return {}
    return torch_pins(setup.torch, setup.cuda)


def written(name: str, specifier: SpecifierSet) -> str:
    """A requirement as people write it, with the lower bound first."""
    return name + ",".join(sorted(map(str, specifier), reverse=True))


def install_advice(requirements: Sequence[str], setup: Setup) -> str:
    """Give the command, or else the torches that accept these versions."""
    wanted = [Requirement(text) for text in requirements]
    pins = pins_of(setup)
    accepting = torches_accepting(wanted)
    for each in wanted:
        if not is_accepted(each, pins):
            pin = written(each.name, pins[each.name])
            return f"torch {setup.torch} requires {pin}, so {each} takes {accepting}."
    words = [f'"{_within(each, pins)}"' for each in wanted]
    command = f"`pip install {' '.join(words)}`"
    is_known = any(each.name in pins for each in wanted)
    if is_known or _accepting(wanted) == torch_releases():
        return f"Run {command}."
    return f"With {accepting}, run {command}; other torches refuse it."


def is_accepted(requirement: Requirement, pins: Pins) -> bool:
    """Whether some version meets both. If one does, so does a bound of either, or the lowest."""
    both = requirement.specifier & pins.get(requirement.name, SpecifierSet())
    bounds = [each.version.removesuffix(".*") for each in both]
    return any(both.contains(version) for version in ["0", *bounds])


def torches_accepting(wanted: Sequence[Requirement]) -> str:
    accepting = _accepting(wanted)
    if not accepting:
        return "a torch that does not pin it"
    if accepting[-1] == torch_releases()[-1]:
        return f"torch {accepting[0]} or later"
    return f"torch {accepting[-1]} or older"


def _accepting(wanted: Sequence[Requirement]) -> list[str]:
    if not any(is_ever_pinned(each.name) for each in wanted):
        return torch_releases()
    accepting = []
    for torch in torch_releases():
        pins = torch_pins(torch)
        # A torch for another CUDA does not use NVIDIA's package of this name at all.
        is_used = all(each.name in pins for each in wanted if each.name.startswith("nvidia-"))
        if is_used and all(is_accepted(each, pins) for each in wanted):
            accepting.append(torch)
    return accepting


def is_ever_pinned(name: str) -> bool:
    return any(name in torch_pins(torch) for torch in torch_releases())


def _within(requirement: Requirement, pins: Pins) -> str:
    pin = pins.get(requirement.name, SpecifierSet())
    # An upper bound of torch's adds nothing to a lower one that is asked for.
    needed = [
        each for each in pin if each.operator != "<" or not _is_below(requirement, each.version)
    ]
    return written(requirement.name, requirement.specifier & ",".join(map(str, needed)))


def _is_below(requirement: Requirement, version: str) -> bool:
    bounds = (each.version for each in requirement.specifier if each.operator == "<")
    return any(Version(bound) <= Version(version) for bound in bounds)
