"""Where a working tree stands in its git history, which decides its wheel's version."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from cuwheels.fetch.git import git
from cuwheels.model.base import as_version


@dataclass(frozen=True)
class History:
    commit: str
    length: int
    """How many commits lead to this one, itself included."""
    own_releases: list[Version]
    """The versions that the tags of this commit name."""
    releases: list[Version]
    """Those of its ancestors too."""
    is_shallow: bool

    def label(self, version: str, changes: str | None) -> str:
        """What joins the local version, before the stack's `torch…`; `changes` is a digest.

        A number sorts after a word, and words by the alphabet. So `dev.41` comes before the
        release, `42` after it, and `wip` after its own commit.
        """
        if Version(version) in self.own_releases and not changes:
            return ""
        before = "" if Version(version) in self.releases else "dev."
        return f"{before}{self.length}.g{self.commit[:7]}" + (
            f".wip{changes[:7]}" if changes else ""
        )


def read_history(root: Path) -> History | None:
    """None if no commit holds the tree."""
    if not _ask(root, "ls-tree", "HEAD", "."):
        return None
    return History(
        _ask(root, "rev-parse", "HEAD"),
        int(_ask(root, "rev-list", "--count", "HEAD")),
        _versions(_ask(root, "tag", "--points-at", "HEAD")),
        _versions(_ask(root, "tag", "--merged", "HEAD")),
        _ask(root, "rev-parse", "--is-shallow-repository") == "true",
    )


def has_changes(root: Path, files: list[Path], but_for: str) -> bool:
    """Whether the commit lacks one of `files`, or a file of it outside `but_for` has changed."""
    changed = _ask(root, "diff", "HEAD", "--name-only", "--", ".", f":(exclude){but_for}")
    tracked = _ask(root, "ls-files", "-z", "--recurse-submodules").split("\0")
    return bool(changed or set(files) - {root / name for name in tracked})


def _versions(tags: str) -> list[Version]:
    """From tags such as 1.0, v1.0, my-ext-1.0 and my-ext/v1.0."""
    texts = (re.sub(r"^\D.*[-/](?=v?\d+\.)", "", tag) for tag in tags.split())
    return [version for text in texts if (version := as_version(text))]


def _ask(root: Path, *arguments: str) -> str:
    return os.fsdecode(git(root, *arguments, look_above=True).stdout).strip()
