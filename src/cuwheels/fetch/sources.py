"""Storing the source that a pin, a ref, a URL or a local tree names.

Each becomes an archive in the cache that is named by its hash or commit.
"""

import re
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from string import Template

from packaging.version import InvalidVersion, Version

from cuwheels.context import Context
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.fetch.git import export_commit, export_ref
from cuwheels.fetch.http import download, project_files
from cuwheels.fetch.local_tree import LocalTree, read_tree
from cuwheels.fetch.unpack import UNTRACKED_MARK, read_member
from cuwheels.model.base import as_version
from cuwheels.model.requirement import Location
from cuwheels.model.sources import ExtraSource, Pin, ResolvedRef
from cuwheels.util import file_digest, json_digest, without_logins, write_atomically

# A file that holds only the version, or a line such as `__version__ = "1.0"`.
_VERSION = re.compile(r"""(?m)(?:\A\s*|^[\W_]*version(?:__)?(?:: str)?\W*=\s*["'])(\d[\w.!]*)""")


def fetch_source(project: str, pin: Pin, ctx: Context) -> Path:
    """Return a tar archive of the pinned source, fetching it if need be."""
    description = f"The source of {project} {pin.version}"
    if not pin.sdist_sha256:
        assert pin.git and pin.commit
        return _fetch_commit(description, pin.git, pin.commit, pin.tag, ctx)
    if not _is_stored(pin.sdist_sha256, ctx):
        ctx.require_network(description)
        if pin.url:
            _store(without_logins(pin.url), pin.url, pin.sdist_sha256, ctx)
        elif not download_sdist(project, pin.version, pin.sdist_sha256, ctx):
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
    return match and match.expand(source.ref_template)


@dataclass(frozen=True)
class StoredSource:
    archive: Path
    location: Location
    """With the commit or the hash that was found there."""
    left_out: tuple[str, ...] = ()
    """The files of a local tree that look like build output."""

    @property
    def pin_fields(self) -> dict[str, str]:
        location = self.location
        fields = {}
        if location.kind == "git":
            fields = {"git": location.url, "commit": location.ref}
        else:
            fields = {"sdist-sha256": self.archive.stem}
        if location.kind == "archive":
            fields["url"] = location.url
        if location.subdirectory:
            fields["subdirectory"] = location.subdirectory
        return fields

    @property
    def public_pin_fields(self) -> dict[str, str]:
        """For a recipe that is saved."""
        return replace(self, location=self.location.public).pin_fields


def store_location(location: Location, ctx: Context) -> StoredSource:
    """Store what is there now. A directory is taken with its changes, but with no build output."""
    if location.kind == "directory":
        root = Path(location.url)
        require_project(root / location.subdirectory)
        tree = read_tree(root)
        return StoredSource(stored_path(pack_tree(tree, ctx), ctx), location, tuple(tree.left_out))
    if location.kind == "git":
        commit = _commit_of(location, ctx)
        archive = _fetch_commit(location.public.url, location.url, commit, None, ctx)
        return StoredSource(archive, replace(location, ref=commit))
    digest = location.sha256
    if not (digest and _is_stored(digest, ctx)):
        description = location.public.url
        store = partial(_store, description, location.url, digest, ctx)
        if location.url.startswith("file:"):
            digest = store()
        else:
            digest = last_answer(["archive", location.url], description, store, ctx)
    return StoredSource(stored_path(digest, ctx), replace(location, sha256=digest))


def _commit_of(location: Location, ctx: Context) -> str:
    if re.fullmatch("[0-9a-f]{40}", location.ref):
        return location.ref

    def export() -> str:
        return str(store_ref(location.url, location.ref or "HEAD", None, ctx).commit)

    question = ["git", location.url, location.ref]
    return last_answer(question, str(location.public), export, ctx)


def last_answer(question: object, description: str, ask: Callable[[], str], ctx: Context) -> str:
    """Ask the network. The answer is remembered for offline builds only, since it can change."""
    memo = ctx.cache.directory("refs") / f"{json_digest(question)}.txt"
    if ctx.offline and memo.exists():
        return memo.read_text()
    ctx.require_network(description)
    answer = ask()
    write_atomically(memo, answer.encode())
    return answer


def require_project(tree: Path) -> None:
    if not any((tree / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise BadInput(
            f"{tree} has no setup.py or pyproject.toml.",
            "Give a package's directory. To build what a project requires, use --project.",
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
    sdists = [file for file in project_files(name, "sdist") if _is_same(file.version, version)]
    if not sdists:
        return None
    sdist = max(sdists, key=lambda file: file.digests.get("sha256") == sha256)
    expected = sha256 or sdist.digests.get("sha256")
    if expected and _is_stored(expected, ctx):
        return expected
    return _store(f"the sdist of {name} {version}", sdist.url, expected, ctx)


def _is_same(listed: str | None, version: str) -> bool:
    return listed == version or as_version(str(listed)) == Version(version)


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
        copy = Path(scratch, "download")
        digest = download(url, copy, description, ctx.events)
        if sha256 not in (None, digest):
            raise FetchFailed(
                f"The sha256 of {description} is {digest}, but {sha256} is pinned.",
                "If the pin is right, the server gave another file: do not build from it.",
            )
        copy.replace(stored_path(digest, ctx))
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


def version_in(archive: Path, name: str) -> str:
    text = read_member(archive, name)
    match = _VERSION.search(text)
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
