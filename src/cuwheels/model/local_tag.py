"""The local part of a wheel's version, such as `torch2.12.0.cu133.inference.sm90`.

This writes and reads it. `Stack.local_tag` and `make_plan` choose its parts.
"""

import re
from dataclasses import dataclass

from packaging.version import Version

from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch, parse_arch

_PATTERN = re.compile(
    r"(?:(?P<label>.+?)\.)??"
    r"(?:torch(?P<torch>\d[a-z0-9.]*?)\.)?"
    r"(?P<cuda>cu\d{3})"
    r"(?:\.(?P<variant>[a-z]+))?"
    r"(?P<targets>(?:\.sm\d{2,3}[af]?(?:ptx)?)*)"
)


@dataclass(frozen=True)
class LocalTag:
    label: str
    """Names a source that is no release, as g1a2b3c4 does. Otherwise it is empty."""
    torch: str
    """The torch that the wheel is for. It is empty for torch's own wheel."""
    cuda: str
    """Such as cu133."""
    variant: str = ""
    targets: tuple[Arch, ...] = ()
    """Empty if they are the stack's own."""

    @classmethod
    def of(cls, version: Version) -> "LocalTag | None":
        """Read a version's tag. Return None if it has another form than ours."""
        match = _PATTERN.fullmatch(version.local or "")
        if match is None:
            return None
        words = match["targets"].replace("ptx", "+ptx").split(".")[1:]
        try:
            targets = tuple(map(parse_arch, words))
        except BadInput:
            return None
        parts = match.groupdict(default="")
        return cls(parts["label"], parts["torch"], parts["cuda"], parts["variant"], targets)

    @property
    def suffixes(self) -> list[str]:
        """The words for the variant and the targets, which the stack's usual wheel lacks."""
        words = [self.variant] if self.variant else []
        for target in self.targets:
            words.append(f"sm{target.digits}ptx" if target.ptx else f"sm{target.digits}")
        return words

    def __str__(self) -> str:
        torch = f"torch{self.torch}" if self.torch else ""
        return ".".join(filter(None, [self.label, torch, self.cuda, *self.suffixes]))
