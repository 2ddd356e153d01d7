"""The record: what went into a wheel, stored inside it.

It names no machine, runner or time, which would change the wheel's bytes.
"""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cuwheels.errors import BadInput
from cuwheels.model.base import Model, VersionText, Word, as_version
from cuwheels.model.lock import CondaPackage, PypiPackage
from cuwheels.model.sources import ResolvedRef

RECORD_FILE = "cuwheels.json"
_IN_HISTORY = r"(dev\.)?\d+\.g[0-9a-f]{7}(\.wip[0-9a-f]{7})?"


class SourceRecord(Model):
    version: VersionText
    sdist_sha256: str | None = None
    git: str | None = None
    commit: str | None = None
    subdirectory: str = ""
    label: Annotated[str, Field(pattern=rf"^((g|src)[0-9a-f]{{7,9}}|{_IN_HISTORY})?$")] = ""
    """For a git ref or a local tree, what the version carries to show it."""

    @property
    def is_local(self) -> bool:
        """Whether it was a directory on the builder's machine."""
        return bool(self.sdist_sha256 and (self.label or self.commit))


class TorchBuild(Model):
    version: VersionText
    """With its local tag, such as "2.12.0+cu130"."""
    cuda: str | None
    commit: str | None

    @classmethod
    def parse(cls, version_py: str, where: Path) -> "TorchBuild":
        """Read the text of torch's `version.py`, without importing torch."""
        values = dict(re.findall(r"(?m)^(\w+)(?::[^=]+)? = ['\"](.*)['\"]$", version_py))
        version = values.get("__version__", "")
        if not as_version(version):
            raise BadInput(f"The torch in {where} gives no version.", "Reinstall it.")
        return cls(version=version, cuda=values.get("cuda"), commit=values.get("git_version"))


class Record(Model):
    format: Literal[1] = 1
    recipe: Word
    version: VersionText
    stack: Word
    platform: str
    python: str
    cuda: VersionText
    torch: TorchBuild
    source: SourceRecord
    patches: dict[str, str]
    """The sha256 of each patch, by name, in order."""
    patches_left_out: tuple[str, ...] = ()
    """The optional ones that did not apply to the source."""
    targets: tuple[str, ...]
    env: dict[str, str]
    nvcc_flags: tuple[str, ...]
    line_info: bool
    conda: dict[str, tuple[CondaPackage, ...]]
    pypi: dict[str, tuple[PypiPackage, ...]]
    variant: Annotated[str, Field(pattern=r"^[a-z]*$")] = ""
    sources: dict[str, ResolvedRef] = Field(default={})
    """The extra sources, by name."""
    before: str = ""
    """The sha256 of the script that ran before the build."""
    build_number: Annotated[int, Field(ge=0)] = 0
    ptx_from: dict[str, str] = Field(default={})
    """Targets that were assembled from another's PTX."""
    own_ptx: tuple[str, ...] = ()
    """The files that shared no PTX."""
    settings: tuple[str, ...] = ()
    build_platform: str = ""
    """The platform that built it, if that is not `platform`."""
