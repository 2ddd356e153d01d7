"""The lines of pip's requirements files, as far as needed to edit them. uv reads their meaning."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from cuwheels.errors import BadInput
from cuwheels.model.requirement import PackageRequirement, parse_requirement
from cuwheels.user.project.files import read_project_text

_COMMENT = re.compile(r"(^|\s+)#.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[ =]*(.*)")
_LONG_NAMES = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url"}


@dataclass(frozen=True)
class Line:
    """One line, with those that a backslash joins to it."""

    path: Path
    first: int
    count: int
    text: str
    comment: str
    is_constraint: bool

    @property
    def option(self) -> tuple[str, str]:
        """Its long name and its value. A requirement has no name."""
        match = _OPTION.fullmatch(self.text)
        if match is None:
            return "", self.text
        return _LONG_NAMES.get(match[1], match[1]), match[2].strip("'\"")

    @property
    def requirement_text(self) -> str:
        """Without the options that may follow it. Empty if the line is no requirement."""
        name, value = self.option
        return re.split(r"\s-[-C]", value)[0].strip() if name in ("", "--editable") else ""

    @property
    def build_options(self) -> list[str]:
        """The options after a requirement, other than its hashes."""
        names = re.findall(r"\s(--[\w-]+|-C)", self.text) if self.requirement_text else []
        return [name for name in names if name != "--hash"]

    @property
    def marker(self) -> str:
        separator = r"\s;|;\s" if "://" in self.text else ";"
        return "".join(re.split(separator, self.requirement_text, maxsplit=1)[1:]).strip()

    @property
    def named(self) -> Requirement | None:
        """The requirement, if it starts with its package's name."""
        with suppress(InvalidRequirement):
            return Requirement(self.requirement_text)
        return None

    def located(self, directory: Path) -> PackageRequirement | None:
        """The requirement, if it names the place of a source."""
        text = re.split(r"\s*;\s", self.requirement_text)[0]
        with suppress(BadInput):
            requirement = parse_requirement(expand_variables(text), directory)
            return requirement if requirement.location else None
        return None


def read_lines(path: Path, text: str | None = None) -> dict[Path, list[Line]]:
    """Read a file, or `text` in its place, and each file that it includes, once."""
    files: dict[Path, list[Line]] = {}
    waiting = [(path, False)]
    while waiting:
        current, is_constraint = waiting.pop()
        if current in files:
            continue
        content = text if current == path and text is not None else read_project_text(current)
        files[current] = _lines_of(current, content, is_constraint)
        for line in files[current]:
            name, value = line.option
            if name in ("--requirement", "--constraint") and "://" not in value:
                included = current.parent / expand_variables(value)
                waiting.append((included.parent.resolve() / included.name, name == "--constraint"))
    return files


def expand_variables(text: str) -> str:
    """Fill in ${NAME} as pip does. uv does so only in URLs."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: os.environ.get(match[1]) or match[0], text)


def _lines_of(path: Path, content: str, is_constraint: bool) -> list[Line]:
    lines = []
    joined: list[str] = []
    for number, text in enumerate([*content.split("\n"), ""]):
        comment = _COMMENT.search(text)
        joined.append(_COMMENT.sub("", text))
        if joined[-1].endswith("\\") and not comment:
            continue
        whole = "".join(part.removesuffix("\\") for part in joined).strip()
        if whole:
            first = number + 1 - len(joined)
            remark = comment[0] if comment else ""
            lines.append(Line(path, first, len(joined), whole, remark, is_constraint))
        joined = []
    return lines
