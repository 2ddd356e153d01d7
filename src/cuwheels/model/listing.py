"""`wheels.json`: all that an index says about its wheels, so that none is ever read twice."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Literal

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version
from pydantic import AfterValidator, Field

from cuwheels.errors import BadInput
from cuwheels.model.arch import Route
from cuwheels.model.base import Model, Sha256, SpecifierText, VersionText, Word, validate
from cuwheels.model.platforms import PRIMARY_PLATFORM, Platform, platforms_of, tags_for_machine
from cuwheels.model.tags import suits_python
from cuwheels.util import printable

LISTING_FILE = "wheels.json"
# What an entry has for its source if someone else built the wheel.
FOREIGN_SOURCE = "We did not build this wheel."
Url = Annotated[str, Field(pattern=r"^(https?|file)://[^\s\x00-\x1f\x7f-\x9f\"'<>`\\]+$")]
PrintableText = Annotated[str, AfterValidator(printable)]


def _wheel_name(text: str) -> str:
    parse_wheel_filename(text)
    return text


class Served(Model):
    route: Route
    driver: int | None = None
    """The oldest, if it is not the one that the wheel's CUDA needs anyway."""
    in_part: bool = False
    """Some of the wheel's CUDA files have nothing for this GPU."""


class TestedGpu(Model):
    name: PrintableText
    capability: Annotated[str, Field(pattern=r"^\d+\.\d$")]
    driver: PrintableText


class GpuRun(TestedGpu):
    passed: bool

    def __str__(self) -> str:
        return f"{'passed' if self.passed else 'FAILED'} on {self.name}, driver {self.driver}"


class IndexEntry(Model):
    index: Word
    """The stack's name, and whatever the wheel's tag adds to the stack's."""
    stack: Word
    file: Annotated[Word, AfterValidator(_wheel_name)]
    sha256: Sha256
    size: int
    metadata_sha256: Sha256
    uploaded: PrintableText
    requires_python: PrintableText | None = None
    requires_torch: SpecifierText | None = None
    url: Url | None = None
    """Only if the wheel is not beside the pages."""
    yanked: PrintableText | None = None
    python: Annotated[str, Field(pattern=r"^3\.\d+t?$")] | None = None
    torch: VersionText | None = None
    """As the stack installs it."""
    torch_index: Url | None = None
    cuda: VersionText | None = None
    built_with: dict[PrintableText, PrintableText] = Field(default={})
    source: PrintableText = ""
    glibc: VersionText | None = None
    gpus: dict[Annotated[str, Field(pattern=r"^\d+\.\d$")], Served] = Field(default={})
    notes: tuple[PrintableText, ...] = ()
    gpu_runs: tuple[GpuRun, ...] | None = None
    """From the results of GPU kits."""

    @property
    def path(self) -> str:
        return f"{self.index}/wheels/{self.file}"

    @property
    def project(self) -> str:
        return parse_wheel_filename(self.file)[0]

    @property
    def version(self) -> Version:
        return parse_wheel_filename(self.file)[1]

    @property
    def build(self) -> BuildTag:
        return parse_wheel_filename(self.file)[2]

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.file)[3]

    def installs_on(self, platform: Platform, python: str) -> bool:
        return suits_python(tags_for_machine(self.tags, platform.machine), python)


class Listing(Model):
    format: Literal[1] = 1
    url: Url | None = None
    """Where the pages are served."""
    wheels: tuple[IndexEntry, ...] = ()

    def indexes(self) -> dict[str, list[IndexEntry]]:
        found = defaultdict(list)
        for entry in sorted(self.wheels, key=lambda entry: entry.path):
            found[entry.index].append(entry)
        return dict(found)

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_none=True).encode()


def read_listing(content: bytes | None, where: str) -> Listing:
    if content is None:
        return Listing()
    try:
        data = json.loads(content)
        version = data["format"]
    except (ValueError, TypeError, KeyError, RecursionError):
        fix = "Restore it: without it, the wheels that are published would drop out of the index."
        raise BadInput(f"{where}: {LISTING_FILE} is damaged.", fix) from None
    if version != 1:
        raise BadInput(f"{where}: {LISTING_FILE} has format {version}.", "Upgrade cuwheels.")
    return validate(f"{where}: {LISTING_FILE}", data, Listing)


def platforms_in(entries: Iterable[IndexEntry]) -> list[Platform]:
    """Those that the wheels were built for. Pure wheels alone count as the primary platform's."""
    return platforms_of(tag for entry in entries for tag in entry.tags) or [PRIMARY_PLATFORM]


def newest(entries: Iterable[IndexEntry]) -> dict[str, IndexEntry]:
    """By project, the wheel that an installer would take."""
    ordered = sorted((e for e in entries if e.yanked is None), key=lambda e: (e.version, e.build))
    return dict(sorted({entry.project: entry for entry in ordered}.items()))
