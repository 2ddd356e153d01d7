"""Unpacking and patching a stored source, so that its tree is the same on every machine."""

import os
import sys
import tarfile
import tempfile
import zlib
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from cuwheels.errors import BuildFailed, FetchFailed
from cuwheels.fetch.git import git
from cuwheels.model.sources import Patch
from cuwheels.util import SOURCE_DATE_EPOCH, refuse_oversized

if not TYPE_CHECKING and sys.version_info < (3, 11, 4):  # Debian 12 has 3.11.2
    from backports import tarfile  # for the extraction filter

UNTRACKED_MARK = "CUWHEELS.untracked"


def untracked_files(archive: Path) -> set[Path]:
    """The files of a packed local tree that git did not track."""
    with tarfile.open(archive) as tar:
        return {Path(m.name.partition("/")[2]) for m in tar if UNTRACKED_MARK in m.pax_headers}


def unpack_source(archive: Path, patches: tuple[Patch, ...], tree: Path) -> None:
    tree.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        try:
            with tarfile.open(archive) as tar:
                # A pass of its own, so that nothing is written before a refusal.
                sizes = accumulate(member.size for member in tar)
                for count, size in enumerate(sizes, start=1):
                    refuse_oversized(archive, count, size)
                tar.extractall(scratch, filter="data")
        except tarfile.FilterError as error:
            message = f"{archive} has an entry that is not safe to unpack: {error}."
            raise FetchFailed(message, "Do not build from this source.") from None
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise FetchFailed(
                f"Could not unpack {archive}: {error}.", "Delete that file and run again."
            ) from None
        roots = list(Path(scratch).iterdir())
        if len(roots) != 1 or not roots[0].is_dir() or roots[0].is_symlink():
            raise FetchFailed(
                f"{archive} does not hold exactly one directory.", "Pin another archive."
            )
        roots[0].rename(tree)
    for patch in patches:
        _apply(patch, tree)
    _normalise(tree)


def read_member(archive: Path, name: str) -> str:
    """The text of a file below the archive's one directory; empty if there is no such file."""
    with tarfile.open(archive) as tar:
        for member in tar:
            file = tar.extractfile(member) if member.name.partition("/")[2] == name else None
            if file:
                return file.read().decode(errors="replace")
    return ""


def _apply(patch: Patch, tree: Path) -> None:
    """Apply a patch with git, which allows no fuzz: every line of context must match."""
    result = git(
        tree, "apply", "--whitespace=nowarn", "--no-ignore-whitespace", stdin=patch.content
    )
    if result.returncode != 0:
        raise BuildFailed(
            f"The patch {patch.name} does not apply:\n{result.stderr.decode(errors='replace')}",
            "Update the patch for this version of the source, or take it out of the recipe.",
        )


def _normalise(tree: Path) -> None:
    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            is_executable = path.is_dir() or path.stat().st_mode & 0o100
            path.chmod(0o755 if is_executable else 0o644)
            os.utime(path, (SOURCE_DATE_EPOCH, SOURCE_DATE_EPOCH))
