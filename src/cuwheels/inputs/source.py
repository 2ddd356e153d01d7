"""From a pin to a patched source tree that is the same on every machine."""

import os
import sys
import tarfile
import tempfile
import zlib
from itertools import accumulate
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from cuwheels.cache import Cache
from cuwheels.errors import BuildFailed, FetchFailed
from cuwheels.files import SOURCE_DATE_EPOCH, json_digest
from cuwheels.inputs.download import download_sdist, download_url, is_stored, stored_path
from cuwheels.inputs.git import export_commit, export_ref, git
from cuwheels.limits import refuse_oversized
from cuwheels.plan import Plan
from cuwheels.spec.catalog import Patch
from cuwheels.spec.pins import ExtraSource, Fixed, Pin

if not TYPE_CHECKING and sys.version_info < (3, 11, 4):  # Debian 12 has 3.11.2
    from backports import tarfile  # for the extraction filter


def fetch_source(project: str, pin: Pin, cache: Cache) -> Path:
    """Return a tar archive of the pinned source, fetching it if need be."""
    what = f"The source of {project} {pin.version}"
    if not pin.sdist_sha256:
        assert pin.git and pin.commit
        return _fetch_commit(what, pin.git, pin.commit, pin.tag, cache)
    if not is_stored(pin.sdist_sha256, cache):
        cache.require_network(what)
        if not download_sdist(project, pin.version, pin.sdist_sha256, cache):
            raise FetchFailed(
                f"The package index has no sdist of {project} {pin.version}.",
                "Check the recipe's name and version, and your index settings.",
            )
    return stored_path(pin.sdist_sha256, cache)


def fetch_extra_sources(plan: Plan, cache: Cache) -> dict[str, Path]:
    """A tar archive of each, by name."""
    archives = {}
    for source in plan.recipe.source:
        what, fixed = f"The source {source.name}", plan.source.extras.get(source.name)
        if fixed and fixed.commit:
            archives[source.name] = _fetch_commit(what, str(source.git), fixed.commit, None, cache)
        elif fixed and fixed.sha256:
            if not is_stored(fixed.sha256, cache):
                cache.require_network(what)
                download_url(url_of(source, fixed.ref), fixed.sha256, cache)
            archives[source.name] = stored_path(fixed.sha256, cache)
    return archives


def url_of(source: ExtraSource, ref: str) -> str:
    return Template(source.url or "").substitute(ref=ref)


def commit_path(commit: str, tag: str | None, cache: Cache) -> Path:
    # The tag is part of the name, so that a changed tag is checked again.
    return cache.folder("sources") / f"{commit}-{json_digest(tag)[:8]}.tar"


def store_ref(url: str, ref: str, tag: str | None, cache: Cache) -> Fixed:
    with tempfile.TemporaryDirectory(dir=cache.folder("sources")) as scratch:
        exported = Path(scratch, "ref.tar")
        commit = export_ref(url, ref, exported)
        exported.replace(commit_path(commit, tag, cache))
    return Fixed(ref=tag or ref, commit=commit)


def read_member(archive: Path, name: str) -> str:
    """The text of a file below the archive's one folder; empty if there is no such file."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.partition("/")[2] == name and (file := tar.extractfile(member)):
                return file.read().decode(errors="replace")
    return ""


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
                f"{archive} does not hold exactly one folder.", "Pin another archive."
            )
        roots[0].rename(tree)
    for patch in patches:
        _apply(patch, tree)
    _normalise(tree)


def _fetch_commit(what: str, url: str, commit: str, tag: str | None, cache: Cache) -> Path:
    archive = commit_path(commit, tag, cache)
    if not archive.exists():
        cache.require_network(what)
        export_commit(url, commit, tag, archive)
    return archive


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
