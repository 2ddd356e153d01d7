"""Where a recipe's sources come from, and the lock on what it leaves open."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.version import Version
from pydantic import AfterValidator, Field, model_validator

from cuwheels.model.base import (
    Model,
    Sha256,
    SpecifierText,
    VersionText,
    is_within,
    with_placeholders,
)
from cuwheels.model.requirement import Location, is_below
from cuwheels.model.stack import Stack

Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
GitUrl = Annotated[str, Field(pattern=r"^[^-]")]
MAIN_SOURCE = "(main)"  # no extra source can have this name


def _inside_the_source(path: str) -> str:
    if not is_below(path):
        raise ValueError("it must be a path inside the source")
    return path


class Pin(Model):
    version: VersionText
    """The upstream version, such as "2.8.3"."""
    sdist_sha256: Sha256 | None = None
    """The 64 hex digits of the PyPI sdist's hash. If given, the sdist is the source."""
    url: Annotated[str, Field(pattern=r"^(https?|file)://")] | None = None
    """Where that sdist is, if it is not on the package index. Any tar or zip archive will do."""
    git: GitUrl | None = None
    """The repository's URL or path. A path that starts with a dot is relative to the recipe."""
    tag: str | None = None
    """The release tag. When building from git it must point at `commit`."""
    commit: Commit | None = None
    """The full commit, 40 hex digits. If only a tag is known, `cuwheels lock` finds it."""
    subdirectory: Annotated[str, AfterValidator(_inside_the_source)] = ""
    """Where the package is in that source. Patches and `version-file` start from there."""
    unreleased: bool = False
    """The source is no release, so its commit or hash joins the wheel's version."""
    unproven: bool = False
    """This version has never been built, whatever `proof` says. `outdated --update` sets it."""
    torch: SpecifierText = ""
    """The torch versions that this pin is for, such as ">=2.10"."""
    cuda: SpecifierText = ""
    """The toolkits that this pin is for, such as "<14"."""

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not self.sdist_sha256 and not (self.git and (self.commit or self.tag)):
            raise ValueError("a pin needs either sdist-sha256, or git with a commit or tag")
        if self.unreleased and not (self.commit or self.sdist_sha256):
            raise ValueError("an unreleased pin needs a commit")
        return self

    @property
    def identity(self) -> str:
        return self.sdist_sha256 or self.commit or str(self.tag)

    def suits(self, stack: Stack) -> bool:
        torch = Version(stack.torch).base_version
        return is_within(torch, self.torch) and is_within(stack.cuda, self.cuda)


class TreePin(Pin):
    """The author's own tree, packed as an archive. It has a commit if it has no changes."""

    @property
    def identity(self) -> str:
        return "(own tree)"  # so that its other sources stay locked from one edit to the next


@dataclass(frozen=True)
class Patch:
    name: str
    content: bytes


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(str(error)) from None
    return pattern


def _with_one_group(pattern: str) -> str:
    if re.compile(pattern).groups != 1:
        raise ValueError("the pattern needs exactly one group")
    return pattern


GroupPattern = Annotated[str, AfterValidator(_compiles)]
OneGroupPattern = Annotated[GroupPattern, AfterValidator(_with_one_group)]


class ExtraSource(Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]
    """The build finds it in `${sources}/<name>`."""
    git: GitUrl | None = None
    """A repository, taken with its submodules."""
    url: Annotated[str, Field(pattern=r"^(https?|file)://"), with_placeholders("ref")] | None = None
    """Or a tar archive. The URL may hold `${ref}`."""
    ref: str = ""
    """A tag, a full commit, or the version in the URL."""
    ref_file: str | None = None
    """Or the file in the main source where upstream writes that ref."""
    ref_pattern: GroupPattern | None = None
    """A regular expression whose one group is the ref in that file. A group of the form
    `([0-9a-f]{40})` is a whole commit, so such a source is pinned by the main one."""
    ref_template: str = r"\1"
    """How the ref is put together, if the pattern has several groups."""
    optional: bool = False
    """Leave the source out where the main source names no such ref."""
    sha256: Sha256 | None = None
    """The archive's hash. If it is not known, `cuwheels lock` finds it."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.git) == bool(self.url) or (self.git and self.sha256):
            raise ValueError("a source needs either git, or url with its sha256 if known")
        if bool(self.ref_file) != bool(self.ref_pattern) or (self.ref and self.ref_file):
            raise ValueError("give either ref, or ref-file and ref-pattern")
        if self.git and not (self.ref or self.ref_file):
            raise ValueError("a git source needs ref, or ref-file and ref-pattern")
        used = set(map(int, re.findall(r"\\(\d+)", self.ref_template)))
        if self.ref_pattern and used != set(range(1, re.compile(self.ref_pattern).groups + 1)):
            raise ValueError(
                "ref-pattern needs exactly one group, or those that ref-template names"
            )
        return self

    @property
    def names_a_commit(self) -> bool:
        """Whether the main source can only name it by a whole commit."""
        is_plain = bool(self.git) and self.ref_template == r"\1"
        return is_plain and "([0-9a-f]{40})" in (self.ref_pattern or "")


class ResolvedRef(Model):
    """What a source's ref resolved to. With no commit and no hash, it is left out."""

    ref: str = ""
    commit: Commit | None = None
    sha256: Sha256 | None = None

    @property
    def is_present(self) -> bool:
        return bool(self.commit or self.sha256)


class SourceLock(Model):
    """`<recipe>.lock`: the commits and hashes that a recipe could not state itself."""

    format: Literal[1] = 1
    pins: dict[str, dict[str, ResolvedRef]] = Field(default={})
    """By the main source's hash, commit or tag, and then by each source's name."""

    def resolved(self, pin: Pin, sources: tuple[ExtraSource, ...]) -> dict[str, ResolvedRef | None]:
        """Look up each source that `pin` leaves open. One that is not locked yet gets None."""
        locked = self.pins.get(pin.identity, {})
        found = {}
        if not (pin.sdist_sha256 or pin.commit):
            found[MAIN_SOURCE] = locked.get(MAIN_SOURCE)
        for source in sources:
            found[source.name] = _resolved(source, locked.get(source.name))
        return found


def _resolved(source: ExtraSource, locked: ResolvedRef | None) -> ResolvedRef | None:
    if source.sha256 and not source.ref_file:
        return ResolvedRef(ref=source.ref, sha256=source.sha256)
    if source.git and re.fullmatch("[0-9a-f]{40}", source.ref):
        return ResolvedRef(ref=source.ref, commit=source.ref)
    if locked and (source.ref_file or locked.ref == source.ref):
        return locked
    return None


@dataclass(frozen=True)
class SourceChoice:
    """The source to build: a recipe's pin, or what a requirement, --ref or --source named."""

    pin: Pin
    label: str = ""
    """Added to the local tag if the source is not the release that its version names."""
    left_out: tuple[str, ...] = field(default=(), repr=False)
    """The files of a local tree that look like build output, and are not packed."""
    directory: Path | None = field(default=None, repr=False)
    """Where that tree is."""
    is_shallow: bool = field(default=False, repr=False)
    """The tree is a shallow clone, so its label counts too few commits."""

    location: Location | None = field(default=None, repr=False)
    """Where a requirement said that it is, with the commit or hash that was found there."""
    unfit_patches: tuple[str, ...] = ()
    """The patches of optional overrides that do not apply to it, and are left out."""

    @classmethod
    def of(cls, pin: Pin) -> "SourceChoice":
        if not pin.unreleased:
            return cls(pin)
        if pin.commit:
            return cls(pin, f"g{pin.commit[:9]}")
        return cls(pin, f"src{pin.identity[:7]}")
