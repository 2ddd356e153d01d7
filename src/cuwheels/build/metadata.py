"""Rewriting METADATA and WHEEL, leaving every other line as upstream wrote it."""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


def with_fields(text: str, name: str, values: list[str]) -> str:
    """Put `values` where the field `name` first stands, or else after the last field."""
    head, blank, body = text.replace("\r\n", "\n").partition("\n\n")
    fields = re.split(r"\n(?![ \t])", head.rstrip("\n"))
    is_replaced = [field.lower().startswith(f"{name.lower()}:") for field in fields]
    if any(is_replaced):
        at = is_replaced.index(True)
    else:
        at = len(fields)
    kept = [field for field, replaced in zip(fields, is_replaced, strict=True) if not replaced]
    kept[at:at] = [f"{name}: {value}" for value in values]
    return "\n".join(kept) + (blank + body if blank else "\n")


def with_torch(requirements: list[str], torch: str, torch_abi: str) -> list[str]:
    """Replace upstream's torch requirement by the one that the binaries need."""
    if torch_abi == "none":
        return requirements
    # The local tag keeps PyPI's build, which may be for another CUDA, from standing in.
    if torch_abi == "exact":
        needed = f"torch=={torch}"
    else:
        needed = f"torch>={torch.partition('+')[0]}"
    return with_requirements(requirements, [needed])


def with_requirements(requirements: list[str], added: list[str]) -> list[str]:
    """Add requirements, each replacing those of its name apart from an extra's."""
    names = set(map(_always_required, added))
    return [*added, *(text for text in requirements if _always_required(text) not in names)]


def requires_torch(requirements: list[str]) -> bool:
    return "torch" in map(_always_required, requirements)


def torch_specifier(requirements: list[str]) -> str | None:
    with suppress(InvalidRequirement, RecursionError):
        torch = (Requirement(text) for text in requirements if _always_required(text) == "torch")
        return next((str(each.specifier) for each in torch if not each.marker), None)
    return None


def _always_required(text: str) -> str | None:
    requirement = Requirement(text)
    if "extra" in str(requirement.marker):
        return None
    return canonicalize_name(requirement.name)
