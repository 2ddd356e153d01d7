"""Telling a local project's source files from the output of earlier builds and tools."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cuwheels.errors import BadInput
from cuwheels.fetch.git import git
from cuwheels.model.lock import LOCK_DIR
from cuwheels.model.report import REPORT_SUFFIX

# A directory that holds one of these is an environment, a build directory or a cache.
OUTPUT_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG", "v1/in-use.lock")
TOP_OUTPUTS = ("build", "dist", ".eggs", ".nox", ".tox")
# Every unpacked file gets one date, so a build system would take an old binary for up to date.
OUTPUT_SUFFIXES = (".o", ".so", ".whl", REPORT_SUFFIX)
NEVER_SOURCE = (".git", "__pycache__")


@dataclass
class LocalTree:
    root: Path
    files: list[Path] = field(default_factory=list)
    untracked: set[Path] = field(default_factory=set)
    """Those of the files that git does not track, and that no sdist lists."""
    left_out: list[str] = field(default_factory=list)
    """What was taken for build output, apart from what git ignores."""


def read_tree(root: Path) -> LocalTree:
    """List a project's sources. What git tracks or an sdist lists counts, whatever its name."""
    tree = LocalTree(root)
    left_out = set()
    outputs: dict[Path, bool] = {}
    for path, is_declared in sorted(_candidates(root, _is_in_git(root))):
        if path.is_relative_to(root / LOCK_DIR):  # a build writes it, and would change the next
            continue
        within = [each for each in (path, *path.parents) if root in each.parents]
        for each in within:
            if each not in outputs:
                outputs[each] = _is_output(each, root)
        output = next((each for each in reversed(within) if outputs[each]), None)
        if is_declared or not (output or set(path.relative_to(root).parts) & {*NEVER_SOURCE}):
            tree.files.append(path)
            if not is_declared:
                tree.untracked.add(path)
        elif output:
            left_out.add(str(output.relative_to(root)))
    tree.left_out = sorted(left_out)
    return tree


def _is_output(path: Path, root: Path) -> bool:
    if not path.is_dir():
        return path.name.endswith(OUTPUT_SUFFIXES)
    is_named = path.parent == root and path.name in TOP_OUTPUTS
    return is_named or any((path / mark).exists() for mark in OUTPUT_MARKS)


def _is_in_git(root: Path) -> bool:
    """Whether git tracks the tree. An unpacked sdist may merely lie inside a repository."""
    if (root / ".git").exists():
        return True
    is_below = any((directory / ".git").exists() for directory in root.parents)
    return is_below and bool(_listed(root, "--cached"))


def _candidates(directory: Path, is_in_git: bool) -> Iterator[tuple[Path, bool]]:
    if not is_in_git:
        listings = [
            *directory.glob("*.egg-info/SOURCES.txt"),
            *directory.glob("*/*.egg-info/SOURCES.txt"),
        ]
        lines = (line for listing in listings for line in listing.read_bytes().splitlines())
        is_sdist = (directory / "PKG-INFO").exists()
        shipped = {directory / os.fsdecode(line) for line in lines if is_sdist}
        yield from (
            (p, p in shipped) for p in directory.rglob("*") if p.is_symlink() or p.is_file()
        )
        return
    tracked = _listed(directory, "--cached")
    for path in tracked | _listed(directory, "--others", "--exclude-standard"):
        if path.is_symlink() or path.is_file():
            yield path, path in tracked
        elif path.is_dir():  # a submodule
            yield from _candidates(path, (path / ".git").exists())


def _listed(directory: Path, *options: str) -> set[Path]:
    listed = git(directory, "ls-files", "-z", *options, look_above=True)
    if listed.returncode:
        reason = listed.stderr.decode(errors="replace")
        raise BadInput(f"git cannot list {directory}: {reason}", "Correct that first.")
    return {directory / os.fsdecode(name) for name in listed.stdout.split(b"\0") if name}
