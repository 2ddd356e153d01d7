"""The signatures of known failures, from the files in `signatures/`.

A file has a table for each signature, under its name:

    code      the finding's code
    pattern   a regular expression, or a list of them, that must start on the line. In it,
              <nvidia-library>, <nvidia-stem> (the same before ".so"), <nvidia-symbol> and
              <nvidia-header> stand for any such name in `model/nvidia.toml`
    near      another that must match within the lines around it
    unless    one that must not match there
    system    "windows" or "macos", if the log must come from there
    role      see `Role`; "cause" by default
    package   the package concerned, where that is always the same
    library   likewise, the library of NVIDIA's
    needs     the requirements that {install_needed} installs, unless torch refuses them
    cause     what went wrong, and
    fix       what to do. {Braces} take the named groups, and the phrases of `advice.py`
    windows   the fix for a log from Windows, where it differs
    macos     the same for macOS

Where several match a line, the first by role wins, and then the first in the files.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import pairwise
from pathlib import Path

from cuwheels.check.logs.clues import system_of
from cuwheels.check.logs.lines import Line
from cuwheels.model.findings import Code
from cuwheels.model.nvidia import name_patterns


class Role(IntEnum):
    PROBE = 0
    """A test for an optional feature, whose failure matters only if nothing else went wrong."""
    CAUSE = 1
    SYMPTOM = 2
    """It follows from other failures, so it counts only where the log shows none of them."""
    IMPORT = 3
    """An import or a call that failed, which counts unless the program caught that and went on."""
    WRAPPER = 4
    """It says that something failed, and at best where to look."""
    UNFINISHED = 5
    """A step began, which counts only if it never ended."""
    WARNING = 6
    NOTICE = 7
    """A warning that would mislead beside an error."""


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    code: Code
    patterns: list[str]
    cause: str
    fix: str
    role: Role = Role.CAUSE
    near: str = ""
    unless: str = ""
    system: str = ""
    package: str = ""
    library: str = ""
    needs: Sequence[str] = ()
    windows: str = ""
    macos: str = ""

    @property
    def hints(self) -> list[str]:
        """A text for each pattern that any match holds. Only lines with one are looked at."""
        return [_hint(pattern) for pattern in self.patterns]

    def match(self, line: Line, message: str, starts_anywhere: bool) -> dict[str, str] | None:
        """The named groups, if it matches the line or the message that the line starts."""
        tried = (re.search(each, text) for each in self.patterns for text in (line.text, message))
        found = (m for m in tried if m and (starts_anywhere or m.start() < len(line.text)))
        match = next(found, None)
        if not match:
            return None
        if self.system and system_of(line) != self.system:
            return None
        if self.unless and re.search(self.unless, line.around):
            return None
        near = re.search(self.near, line.around) if self.near else match
        if not near:
            return None
        return {name: text for m in (near, match) for name, text in m.groupdict().items() if text}


@cache
def signatures() -> list[Signature]:
    found = []
    for path in sorted(Path(__file__).with_name("signatures").glob("*.toml")):
        for name, row in tomllib.loads(path.read_text(encoding="utf-8")).items():
            pattern = row.pop("pattern")
            role = Role[row.pop("role", "cause").upper()]
            patterns = [pattern] if isinstance(pattern, str) else pattern
            patterns = [_with_nvidia_names(each) for each in patterns]
            found.append(Signature(name, Code(row.pop("code")), patterns, role=role, **row))
    return sorted(found, key=lambda signature: signature.role)


@cache
def signatures_by_hint() -> dict[str, list[tuple[int, Signature]]]:
    """Each with its place in `signatures()`."""
    found = defaultdict(list)
    for place, signature in enumerate(signatures()):
        for hint in signature.hints:
            found[hint].append((place, signature))
    return dict(found)


def _with_nvidia_names(pattern: str) -> str:
    return re.sub(r"<nvidia-(\w+)>", lambda match: name_patterns()[match[1]], pattern)


def _hint(pattern: str) -> str:
    """The longest two words outside any group: more of them might be wrapped."""
    text = re.sub(r"\\.|\.", lambda match: "\1" if match[0] == r"\." else "\0", pattern)
    text = re.sub(r"\[[^]]*\]", "\0", text)
    while "(" in text:
        text = re.sub(r"\([^()]*\)", "\0", text)
    assert "|" not in text, f"write the alternatives of {pattern} as a list"
    text = re.sub(r".([?*]|\{[\d,]*\})|[+^$'\"]", "\0", text).replace("\1", ".")
    runs = [run.split(" ") for run in text.lower().split("\0")]
    pairs = (" ".join(pair) for words in runs for pair in pairwise(words))
    return max([*pairs, *(word for words in runs for word in words)], key=len)
