"""From a pin to a patched source tree that is the same on every machine."""

import os
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from cuwheels.cache import Cache
from cuwheels.errors import BuildFailed, FetchFailed
from cuwheels.files import SOURCE_DATE_EPOCH, file_digest, json_digest
from cuwheels.inputs.git import export_commit, git
from cuwheels.inputs.sdist import download_sdist
from cuwheels.spec.catalog import Patch
from cuwheels.spec.recipe import Pin

if not TYPE_CHECKING and sys.version_info < (3, 11, 4):  # Debian 12 has 3.11.2
    from backports import tarfile  # for the extraction filter


def fetch_source(name: str, pin: Pin, cache: Cache) -> Path:
    """Return a tar archive of the pinned source, fetching it if need be."""
    archive = archive_path(pin, cache)
    if archive.exists() and (not pin.sdist_sha256 or file_digest(archive) == pin.sdist_sha256):
        return archive
    cache.require_network(f"The source of {name} {pin.version}")
    if pin.sdist_sha256:
        download_sdist(name, pin.version, pin.sdist_sha256, archive)
    else:
        assert pin.git and pin.commit
        export_commit(pin.git, pin.commit, pin.tag, archive)
    return archive


def archive_path(pin: Pin, cache: Cache) -> Path:
    if pin.sdist_sha256:
        return cache.folder("sources") / f"{pin.sdist_sha256}.sdist"
    # The tag is part of the name, so that a changed tag is checked again.
    return cache.folder("sources") / f"{pin.commit}-{json_digest(pin.tag)[:8]}.tar"


def unpack_source(archive: Path, patches: tuple[Patch, ...], tree: Path) -> None:
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise FetchFailed(
                f"Could not unpack {archive}: {error}.", "Delete that file and run again."
            ) from None
        roots = list(Path(scratch).iterdir())
        if len(roots) != 1 or not roots[0].is_dir():
            raise FetchFailed(f"{archive} does not hold exactly one folder.", "Pin a real sdist.")
        roots[0].rename(tree)
    for patch in patches:
        _apply(patch, tree)
    _normalise(tree)


def _apply(patch: Patch, tree: Path) -> None:
    """git, unlike `patch`, allows no fuzz: every line of context must match."""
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
            path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
            os.utime(path, (SOURCE_DATE_EPOCH, SOURCE_DATE_EPOCH))
