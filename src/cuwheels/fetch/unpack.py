"""Unpacking and patching a stored source, so that its tree is the same on every machine."""

import os
import stat
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO, TYPE_CHECKING

from cuwheels.context import Context
from cuwheels.errors import BadInput, BuildFailed, FetchFailed
from cuwheels.fetch.git import git
from cuwheels.model.sources import Patch
from cuwheels.util import SOURCE_DATE_EPOCH, refuse_oversized

if not TYPE_CHECKING and sys.version_info < (3, 11, 4):  # Debian 12 has 3.11.2
    from backports import tarfile  # for the extraction filter

UNTRACKED_MARK = "CUWHEELS.untracked"
ZIP_MAGIC = b"PK\x03\x04"


@contextmanager
def open_source(archive: Path) -> Iterator[tarfile.TarFile]:
    """Open a tar archive, or a zip archive as if it were one."""
    with archive.open("rb") as file:
        is_zip = file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    if not is_zip:
        with tarfile.open(archive) as tar:
            yield tar
        return
    with tempfile.TemporaryFile() as converted:
        _zip_to_tar(archive, converted)
        converted.seek(0)
        with tarfile.open(fileobj=converted) as tar:
            yield tar


def _zip_to_tar(archive: Path, destination: IO[bytes]) -> None:
    with zipfile.ZipFile(archive) as zipped, tarfile.open(fileobj=destination, mode="w") as tar:
        entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
        refuse_oversized(archive, len(entries), sum(entry.file_size for entry in entries))
        for entry in entries:
            member = tarfile.TarInfo(entry.filename)
            mode = entry.external_attr >> 16
            member.mode = 0o755 if mode & 0o100 else 0o644
            if stat.S_ISLNK(mode):
                member.type = tarfile.SYMTYPE
                member.linkname = os.fsdecode(zipped.read(entry))
                tar.addfile(member)
            else:
                member.size = entry.file_size
                tar.addfile(member, zipped.open(entry))


def untracked_files(archive: Path) -> set[Path]:
    """The files of a packed local tree that git did not track."""
    with open_source(archive) as tar:
        return {Path(m.name.partition("/")[2]) for m in tar if UNTRACKED_MARK in m.pax_headers}


@contextmanager
def unpacked(archive: Path, ctx: Context, subdirectory: str = "") -> Iterator[Path]:
    """Yield the package's directory in a scratch copy of the source."""
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as scratch:
        tree = Path(scratch, "tree")
        unpack_source(archive, (), tree)
        if not (tree / subdirectory).is_dir():
            raise BadInput(f"That source has no directory {subdirectory}.", "Check its spelling.")
        yield tree / subdirectory


def unpack_source(
    archive: Path, patches: tuple[Patch, ...], tree: Path, subdirectory: str = ""
) -> None:
    tree.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        try:
            with open_source(archive) as tar:
                # A pass of its own, so that nothing is written before a refusal.
                sizes = accumulate(member.size for member in tar)
                for count, size in enumerate(sizes, start=1):
                    refuse_oversized(archive, count, size)
                tar.extractall(scratch, filter="data")
        except tarfile.FilterError as error:
            message = f"{archive} has an entry that is not safe to unpack: {error}."
            raise FetchFailed(message, "Do not build from this source.") from None
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
            raise FetchFailed(
                f"Could not unpack the source, stored as {archive}: {error}.",
                "Check that you named a tar or zip archive. If so, delete that copy and run again.",
            ) from None
        roots = list(Path(scratch).iterdir())
        if len(roots) != 1 or not roots[0].is_dir() or roots[0].is_symlink():
            raise FetchFailed(
                f"{archive} does not hold exactly one directory.", "Pin another archive."
            )
        roots[0].rename(tree)
    for patch in patches:
        apply_patch(patch, tree / subdirectory)
    _normalise(tree)


def read_member(archive: Path, name: str) -> str:
    """The text of a file below the archive's one directory; empty if there is no such file."""
    with open_source(archive) as tar:
        for member in tar:
            file = tar.extractfile(member) if member.name.partition("/")[2] == name else None
            if file:
                return file.read().decode(errors="replace")
    return ""


def apply_patch(patch: Patch, tree: Path) -> None:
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
