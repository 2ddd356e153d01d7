"""Storing the source that a pin, another ref or a local tree names.

Each becomes an archive in the cache that is named by its hash or commit.
"""

import re
import tarfile
import tempfile
from pathlib import Path
from string import Template

from packaging.version import InvalidVersion, Version

from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.git import export_commit, export_ref
from cuwheels.fetch.http import download, project_files
from cuwheels.fetch.local_tree import LocalTree, read_tree
from cuwheels.fetch.unpack import UNTRACKED_MARK, read_member
from cuwheels.model.recipe import Recipe
from cuwheels.model.sources import ExtraSource, Pin, ResolvedRef, SourceChoice
from cuwheels.util import file_digest, json_digest, without_logins, write_atomically


def fetch_source(project: str, pin: Pin, ctx: Context) -> Path:
    """Return a tar archive of the pinned source, fetching it if need be."""
    description = f"The source of {project} {pin.version}"
    if not pin.sdist_sha256:
        assert pin.git and pin.commit
        return _fetch_commit(description, pin.git, pin.commit, pin.tag, ctx)
    if not _is_stored(pin.sdist_sha256, ctx):
        ctx.require_network(description)
        if not download_sdist(project, pin.version, pin.sdist_sha256, ctx):
            raise FetchFailed(
                f"The package index has no sdist of {project} {pin.version}.",
                "Check the recipe's name and version, and your index settings.",
            )
    return stored_path(pin.sdist_sha256, ctx)


def fetch_extra_source(source: ExtraSource, resolved: ResolvedRef, ctx: Context) -> Path:
    description = f"The source {source.name}"
    if resolved.commit:
        return _fetch_commit(description, str(source.git), resolved.commit, None, ctx)
    assert resolved.sha256
    if not _is_stored(resolved.sha256, ctx):
        ctx.require_network(description)
        download_archive(source, resolved.ref, resolved.sha256, ctx)
    return stored_path(resolved.sha256, ctx)


def named_ref(source: ExtraSource, main: Path) -> str | None:
    """The ref that the main source's archive names for another source, if it names one."""
    assert source.ref_file and source.ref_pattern
    match = re.search(source.ref_pattern, read_member(main, source.ref_file), re.MULTILINE)
    return match and (match[1] or "")


def select_ref(recipe: Recipe, ref: str, ctx: Context) -> SourceChoice:
    """Find what --ref names: a release's sdist if it has one, and anything else in git."""
    pinned = next((p for p in recipe.pin if ref in (p.version, p.tag, p.commit)), None)
    if pinned:
        return SourceChoice.of(pinned)
    # What a ref meant is remembered for offline builds only: a branch moves.
    memo = (
        ctx.cache.directory("refs") / f"{json_digest([recipe.name, recipe.pin[0].git, ref])}.json"
    )
    if ctx.offline and memo.exists():
        pin = Pin.model_validate_json(memo.read_bytes())
    else:
        ctx.require_network(f"{recipe.name} at {ref}")
        pin = _released(recipe, ref, ctx) or _from_git(recipe, ref, ctx)
        write_atomically(memo, pin.model_dump_json().encode())
    return SourceChoice(pin, f"g{pin.commit[:7]}" if pin.commit else "")


def select_tree(recipe: Recipe, tree: Path, ctx: Context) -> SourceChoice:
    """Store what --source names as it is now, with its changes but without build output."""
    tree = tree.resolve()
    require_project(tree)
    local = read_tree(tree)
    digest = pack_tree(local, ctx)
    pin = Pin(version=_version_of(stored_path(digest, ctx), recipe), sdist_sha256=digest)
    return SourceChoice(pin, f"src{digest[:7]}", tuple(local.left_out), tree)


def require_project(tree: Path) -> None:
    if not any((tree / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise BadInput(
            f"{tree} has no setup.py or pyproject.toml.", "Give the project's directory."
        )


def pack_tree(tree: LocalTree, ctx: Context) -> str:
    """Store the files as an archive, and return its hash."""
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("sources")) as scratch:
        packed = Path(scratch, "tree.tar")
        with tarfile.open(packed, "w") as archive:
            for path in tree.files:
                describe = _untracked if path in tree.untracked else _anonymous
                archive.add(path, f"source/{path.relative_to(tree.root)}", False, filter=describe)
        digest = file_digest(packed)
        packed.replace(stored_path(digest, ctx))
    return digest


def download_sdist(name: str, version: str, sha256: str | None, ctx: Context) -> str | None:
    """Return the sdist's hash, or None if the index has no such sdist."""
    sdists = [file for file in project_files(name, "sdist") if file.version == version]
    if not sdists:
        return None
    sdist = max(sdists, key=lambda file: file.digests.get("sha256") == sha256)
    return _store(f"the sdist of {name} {version}", sdist.url, sha256, ctx)


def download_archive(source: ExtraSource, ref: str, sha256: str | None, ctx: Context) -> str:
    """Return the archive's hash."""
    url = Template(source.url or "").substitute(ref=ref)
    return _store(without_logins(url), url, sha256, ctx)


def store_ref(url: str, ref: str, tag: str | None, ctx: Context) -> ResolvedRef:
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("sources")) as scratch:
        exported = Path(scratch, "ref.tar")
        commit = export_ref(url, ref, exported)
        exported.replace(_commit_path(commit, tag, ctx))
    return ResolvedRef(ref=tag or ref, commit=commit)


def stored_path(sha256: str, ctx: Context) -> Path:
    return ctx.cache.directory("sources") / f"{sha256}.sdist"


def _is_stored(sha256: str, ctx: Context) -> bool:
    path = stored_path(sha256, ctx)
    return path.exists() and file_digest(path) == sha256


def _store(description: str, url: str, sha256: str | None, ctx: Context) -> str:
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("sources")) as scratch:
        partial = Path(scratch, "download")
        digest = download(url, partial, description, ctx.events)
        if sha256 not in (None, digest):
            raise FetchFailed(
                f"The sha256 of {description} is {digest}, but the recipe pins {sha256}.",
                "If the pin is right, the server gave another file: do not build from it.",
            )
        partial.replace(stored_path(digest, ctx))
    return digest


def _commit_path(commit: str, tag: str | None, ctx: Context) -> Path:
    # The tag is part of the name, so that a changed tag is checked again.
    return ctx.cache.directory("sources") / f"{commit}-{json_digest(tag)[:8]}.tar"


def _fetch_commit(description: str, url: str, commit: str, tag: str | None, ctx: Context) -> Path:
    archive = _commit_path(commit, tag, ctx)
    if not archive.exists():
        ctx.require_network(description)
        export_commit(url, commit, tag, archive)
    return archive


def _released(recipe: Recipe, ref: str, ctx: Context) -> Pin | None:
    try:
        version = Version(ref)
    except InvalidVersion:
        return None
    if "." not in ref:
        return None  # digits alone are more likely a commit
    digest = download_sdist(recipe.project, str(version), None, ctx)
    if not digest:
        return None
    return Pin(version=str(version), sdist_sha256=digest)


def _from_git(recipe: Recipe, ref: str, ctx: Context) -> Pin:
    url = next(filter(None, (pin.git for pin in recipe.pin)), None)
    if url is None:
        raise BadInput(
            f"{recipe.name} has no sdist for {ref}, and its recipe names no repository.",
            "Add `git` to the recipe's pin, or use --source.",
        )
    commit = str(store_ref(url, ref, None, ctx).commit)
    version = _version_of(_commit_path(commit, None, ctx), recipe)
    return Pin(version=version, git=url, commit=commit)


def _version_of(archive: Path, recipe: Recipe) -> str:
    """Read the version without running anything. With no version file, take the first pin's."""
    name = recipe.version_file
    if name:
        return version_in(archive, name)
    return recipe.pin[0].version


def version_in(archive: Path, name: str) -> str:
    text = read_member(archive, name)
    match = re.search(r"""(?:\A\s*|^\W*version\W*=\s*["'])(\d[\w.!]*)""", text, re.MULTILINE)
    try:
        return str(Version(match[1] if match else ""))
    except InvalidVersion:
        raise BadInput(
            f"No version was found in {name} of that source.", "Correct the recipe's version-file."
        ) from None


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.mtime = 0
    member.uid = 0
    member.gid = 0
    member.uname = ""
    member.gname = ""
    return member


def _untracked(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.pax_headers = {UNTRACKED_MARK: "1"}
    return _anonymous(member)
