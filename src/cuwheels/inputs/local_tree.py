"""Telling a local project's source files from what earlier builds and tools left in it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cuwheels.errors import BadInput
from cuwheels.inputs.git import git
from cuwheels.spec.report import SUFFIX

# A directory that holds one of these is an environment, a build directory or a cache.
OUTPUT_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG", "v1/in-use.lock")
TOP_OUTPUTS = ("build", "dist", ".eggs", ".nox", ".tox")
# Every unpacked file gets one date, so a build system would take an old binary for up to date.
OUTPUT_SUFFIXES = (".o", ".so", ".whl", SUFFIX)
NEVER_SOURCE = (".git", "__pycache__")


@dataclass
class LocalTree:
    root: Path
    files: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """What was taken for build output, apart from what git ignores."""


def read_tree(root: Path) -> LocalTree:
    """A file that git tracks, or that an sdist lists, is source whatever its name."""
    tree, left_out = LocalTree(root), set()
    outputs: dict[Path, bool] = {}
    for path, is_declared in sorted(_candidates(root, _is_in_git(root))):
        within = [each for each in (path, *path.parents) if root in each.parents]
        for each in within:
            if each not in outputs:
                outputs[each] = _is_output(each, root)
        output = next((each for each in reversed(within) if outputs[each]), None)
        if is_declared or not (output or set(path.relative_to(root).parts) & {*NEVER_SOURCE}):
            tree.files.append(path)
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
    """Not if it merely lies in a repository that tracks none of it, as an unpacked sdist may."""
    if (root / ".git").exists():
        return True
    is_below = any((folder / ".git").exists() for folder in root.parents)
    return is_below and bool(_listed(root, "--cached"))


def _candidates(folder: Path, is_in_git: bool) -> Iterator[tuple[Path, bool]]:
    if not is_in_git:
        listings = [
            *folder.glob("*.egg-info/SOURCES.txt"),
            *folder.glob("*/*.egg-info/SOURCES.txt"),
        ]
        lines = (line for listing in listings for line in listing.read_bytes().splitlines())
        is_sdist = (folder / "PKG-INFO").exists()
        shipped = {folder / os.fsdecode(line) for line in lines if is_sdist}
        yield from ((p, p in shipped) for p in folder.rglob("*") if p.is_symlink() or p.is_file())
        return
    tracked = _listed(folder, "--cached")
    for path in tracked | _listed(folder, "--others", "--exclude-standard"):
        if path.is_symlink() or path.is_file():
            yield path, path in tracked
        elif path.is_dir():  # a submodule
            yield from _candidates(path, (path / ".git").exists())


def _listed(folder: Path, *options: str) -> set[Path]:
    listed = git(folder, "ls-files", "-z", *options, look_above=True)
    if listed.returncode:
        reason = listed.stderr.decode(errors="replace")
        raise BadInput(f"git cannot list {folder}: {reason}", "Correct that first.")
    return {folder / os.fsdecode(name) for name in listed.stdout.split(b"\0") if name}
