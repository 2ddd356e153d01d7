"""Where a working tree stands in its git history, which decides its wheel's version."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.fetch.git import git
from cuwheels.model.base import as_version

RELEASE_WORDS = ("release", "releases", "rel", "version")
LINK_MODE = "120000"
SHA1_DIGITS = 40


@dataclass(frozen=True)
class History:
    commit: str
    length: int
    """How many commits lead to this one, itself included."""
    tagged_releases: list[Version]
    """The versions that the tags of this commit name."""
    releases: list[Version]
    """Those of its ancestors too."""
    is_shallow: bool

    def label(self, version: str, changes: str | None) -> str:
        """Make the label of the local tag. `changes` is the digest of a tree with edits.

        A number sorts after a word, and words by the alphabet. So `dev.41` comes before the
        release, `42` after it, and `wip` after its own commit.
        """
        if Version(version) in self.tagged_releases and not changes:
            return ""
        label = f"{self.length}.g{self.commit[:7]}"
        if Version(version) not in self.releases:
            label = f"dev.{label}"
        if changes:
            label += f".wip{changes[:7]}"
        return label


def read_history(root: Path, package: str) -> History | None:
    """Return None if the tree is in no commit."""
    if not _ask(root, "ls-tree", "HEAD", "."):
        return None
    return History(
        _ask(root, "rev-parse", "HEAD"),
        int(_ask(root, "rev-list", "--count", "HEAD")),
        _versions(_ask(root, "tag", "--points-at", "HEAD"), package),
        _versions(_ask(root, "tag", "--merged", "HEAD"), package),
        _ask(root, "rev-parse", "--is-shallow-repository") == "true",
    )


def has_changes(root: Path, files: list[Path], ignored: str) -> bool:
    """Whether `files` differ from a fresh checkout of the commit, outside the directory `ignored`.

    `git diff` cannot say, since the index, filters and a user's settings all hide changes from it.
    """
    committed = _committed_files(root, "HEAD")
    if committed is None:
        return True
    expected = {
        path: blob for path, blob in committed.items() if root / ignored not in path.parents
    }
    if expected.keys() != set(files):
        return True
    return not all(blob.is_checked_out_as(path) for path, blob in expected.items())


@dataclass(frozen=True)
class _Blob:
    mode: str
    name: str
    repository: Path
    """A directory of the repository that holds it."""

    def is_checked_out_as(self, path: Path) -> bool:
        if path.is_symlink():
            return self.mode == LINK_MODE and self._holds(os.fsencode(path.readlink()))
        if self.mode != ("100755" if path.stat().st_mode & 0o100 else "100644"):
            return False
        content = path.read_bytes()
        return self._holds(content) or self._converts_to(content, path)

    def _holds(self, content: bytes) -> bool:
        algorithm = "sha1" if len(self.name) == SHA1_DIGITS else "sha256"
        blob = b"blob %d\0%s" % (len(content), content)
        return hashlib.new(algorithm, blob).hexdigest() == self.name

    def _converts_to(self, content: bytes, path: Path) -> bool:
        """Attributes such as eol, and Git LFS, change a file in every checkout alike."""
        relative = str(path.relative_to(self.repository))
        attribute = _ask(self.repository, "check-attr", "filter", "--", relative)
        if not attribute.endswith((": unspecified", ": unset", ": lfs")):
            return False
        prefix = _ask(self.repository, "rev-parse", "--show-prefix")
        command = "cat-file", "--filters", f"--path={prefix}{relative}", self.name
        return git(self.repository, *command, look_above=True).stdout == content


def _committed_files(directory: Path, commit: str) -> dict[Path, _Blob] | None:
    """The files below `directory`, with those of submodules. None if one is not checked out."""
    listed = git(directory, "ls-tree", "-r", "-z", commit, look_above=True)
    if listed.returncode:
        return None
    files = {}
    for line in filter(None, os.fsdecode(listed.stdout).split("\0")):
        description, _, name = line.partition("\t")
        mode, kind, identity = description.split()
        path = directory / name
        if kind == "blob":
            files[path] = _Blob(mode, identity, directory)
            continue
        inner = None
        if (path / ".git").exists():
            inner = _committed_files(path, identity)
        if inner is None:
            return None
        files |= inner
    return files


def _versions(tags: str, package: str) -> list[Version]:
    """From tags such as 1.0, v1.0, release-1.0, my-ext-1.0 and packages/my-ext/v1.0."""
    versions = []
    for tag in tags.split():
        prefix = re.match(r"\D.*[-/@](?=v?\d+\.)", tag)
        owner = prefix[0][:-1].rpartition("/")[2] if prefix else package
        version = as_version(tag[prefix.end() :] if prefix else tag)
        if version and canonicalize_name(owner) in (package, *RELEASE_WORDS):
            versions.append(version)
    return versions


def _ask(root: Path, *arguments: str) -> str:
    return os.fsdecode(git(root, *arguments, look_above=True).stdout).strip()
