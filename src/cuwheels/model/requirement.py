"""A package as pip takes it: by a name and versions, or by the place of its source."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cuwheels.errors import BadInput
from cuwheels.model.base import as_version
from cuwheels.util import without_logins

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_NAMED_URL = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*@\s*(?![\w.-]+\.\w+:)(\S*/.*)")
_SPELLINGS = "Give a name, NAME==VERSION, git+URL, an sdist, a directory or a recipe's file."


@dataclass(frozen=True)
class Location:
    """Where a source is, other than on the package index."""

    kind: Literal["git", "archive", "directory"]
    url: str
    """For a directory, its absolute path."""
    ref: str = ""
    subdirectory: str = ""
    sha256: str | None = None

    def __post_init__(self) -> None:
        if not is_below(self.subdirectory):
            raise BadInput(
                f"The subdirectory {self.subdirectory} is outside the source.",
                "Give a path from the top of the repository or archive.",
            )

    def __str__(self) -> str:
        text = self.url
        if self.kind == "git":
            text = "@".join(filter(None, [f"git+{self.url}", self.ref]))
        fields = {"sha256": self.sha256, "subdirectory": self.subdirectory}
        fragment = "&".join(f"{key}={value}" for key, value in fields.items() if value)
        return "#".join(filter(None, [text, fragment]))

    @property
    def public(self) -> "Location":
        """The same with no login and no query, either of which may be a token."""
        if not self.url.startswith(("http://", "https://")):
            return self
        return replace(self, url=without_logins(self.url).partition("?")[0])

    def as_url(self) -> str:
        if self.kind == "directory":
            return str(replace(self, url=Path(self.url).as_uri()))
        return str(self)


@dataclass(frozen=True)
class PackageRequirement:
    name: str | None
    """None if only the source can tell."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    location: Location | None = None

    @property
    def version(self) -> str | None:
        """The one release that it allows, if it allows only one."""
        exact = (each.version for each in self.specifier if each.operator in ("==", "==="))
        return next(filter(as_version, exact), None)


def is_below(path: str) -> bool:
    return not path.startswith("/") and ".." not in PurePosixPath(path).parts


def parse_requirement(text: str, base: Path = Path()) -> PackageRequirement:
    """Read a requirement. Its extras and its marker are ignored. A path is relative to `base`."""
    text = text.strip()
    name = None
    named = _NAMED_URL.fullmatch(text)
    if named:
        name = canonicalize_name(named[1])
        text = re.split(r"\s;|;\s", named[2])[0].strip()
    if "/" in text or text in (".", "..") or text.endswith((*ARCHIVE_SUFFIXES, ".whl")):
        return _located(name, text, base)
    if as_version(text) and "." in text:
        fix = "Join it to a name, as in NAME==1.2.3. Separate Pythons with commas: 3.12,3.13."
        raise BadInput(f"'{text}' is a version, not a package.", fix)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"'{text}' is not a requirement.", _SPELLINGS) from None
    if "+" in str(requirement.specifier):
        raise BadInput(
            f"'{text}' names someone's build of a release.", "Leave out the + and what follows it."
        )
    return PackageRequirement(canonicalize_name(requirement.name), requirement.specifier)


def _located(name: str | None, text: str, base: Path) -> PackageRequirement:
    address = text
    fragment = ""
    if "://" in text or re.search("#(egg|subdirectory)=", text):
        address, _, fragment = text.partition("#")
    fields = {key: values[0] for key, values in parse_qs(fragment).items()}
    egg = re.match(r"[\w.-]+", fields.get("egg", ""))
    if egg and not name:
        name = canonicalize_name(egg[0])
    subdirectory = fields.get("subdirectory", "").strip("/")
    if address.endswith(".whl"):
        raise BadInput(
            f"{without_logins(address)} is a wheel, so it is built already.",
            "`cuwheels inspect` says what it is for. To build another, name its package.",
        )
    if address.startswith("git+"):
        url, ref = split_ref(address.removeprefix("git+"))
        return PackageRequirement(name, location=Location("git", url, ref, subdirectory))
    if address.startswith(("https://", "http://")):
        if not urlsplit(address).path.endswith(ARCHIVE_SUFFIXES):
            fix = "If it is a repository, write git+ before it."
            raise BadInput(f"{without_logins(address)} is not named like an sdist.", fix)
        location = Location("archive", address, "", subdirectory, fields.get("sha256"))
        return PackageRequirement(name, location=location)
    if address.startswith("file:"):
        address = unquote(urlsplit(address).path)
    elif "://" in address or address.startswith("git@"):
        fix = "Write a repository like git+https://HOST/PATH or git+ssh://git@HOST/PATH."
        raise BadInput(f"{without_logins(address)} is not a source that cuwheels fetches.", fix)
    path = (base / Path(address).expanduser()).resolve()
    if not path.exists():  # extras may follow it
        path = Path(re.sub(r"\[[\w, -]*\]$", "", str(path)))
    if not path.exists():
        raise BadInput(f"{path} does not exist.", _SPELLINGS)
    if path.is_dir():
        return PackageRequirement(name, location=Location("directory", str(path), "", subdirectory))
    location = Location("archive", path.as_uri(), "", subdirectory, fields.get("sha256"))
    return PackageRequirement(name, location=location)


def split_ref(url: str) -> tuple[str, str]:
    """Take the ref off a repository's URL. An @ before the path belongs to a login."""
    path = urlsplit(url).path
    if "@" not in path:
        return url, ""
    repository, _, ref = url.rpartition("@")
    return repository, unquote(ref)
