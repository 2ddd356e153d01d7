"""Sources other than a recipe's pin: another version or git ref, or a local tree."""

import re
import tarfile
import tempfile
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cuwheels.cache import Cache
from cuwheels.errors import BadInput
from cuwheels.files import file_digest, json_digest, write_atomically
from cuwheels.inputs.download import download_sdist, stored_path
from cuwheels.inputs.local_tree import read_tree
from cuwheels.inputs.source import commit_path, read_member, store_ref
from cuwheels.plan import Selection
from cuwheels.spec.pins import Pin
from cuwheels.spec.recipe import Recipe


def select_ref(recipe: Recipe, ref: str, cache: Cache) -> Selection:
    """A release is taken from its sdist if it has one, and anything else from git."""
    if pinned := next((p for p in recipe.pin if ref in (p.version, p.tag, p.commit)), None):
        return Selection.of(pinned)
    # What a ref meant is remembered for offline builds only: a branch moves.
    memo = cache.folder("refs") / f"{json_digest([recipe.name, recipe.pin[0].git, ref])}.json"
    if cache.offline and memo.exists():
        pin = Pin.model_validate_json(memo.read_bytes())
    else:
        cache.require_network(f"{recipe.name} at {ref}")
        pin = _released(recipe, ref, cache) or _from_git(recipe, ref, cache)
        write_atomically(memo, pin.model_dump_json().encode())
    return Selection(pin, f"g{pin.commit[:7]}" if pin.commit else "")


def select_tree(recipe: Recipe, tree: Path, cache: Cache) -> Selection:
    """The tree as it is now, with uncommitted changes, but without build output."""
    tree = tree.resolve()
    if not any((tree / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise BadInput(f"{tree} has no setup.py or pyproject.toml.", "Give the project's folder.")
    local = read_tree(tree)
    with tempfile.TemporaryDirectory(dir=cache.folder("sources")) as scratch:
        packed = Path(scratch, "tree.tar")
        with tarfile.open(packed, "w") as archive:
            for path in local.files:
                archive.add(path, f"source/{path.relative_to(tree)}", False, filter=_anonymous)
        digest = file_digest(packed)
        pin = Pin(version=_version_in(packed, recipe), sdist_sha256=digest)
        packed.replace(stored_path(digest, cache))
    return Selection(pin, f"src{digest[:7]}", left_out=tuple(local.left_out))


def _released(recipe: Recipe, ref: str, cache: Cache) -> Pin | None:
    try:
        version = Version(ref)
    except InvalidVersion:
        return None
    if "." not in ref:
        return None  # digits alone are more likely a commit
    digest = download_sdist(recipe.project, str(version), None, cache)
    return Pin(version=str(version), sdist_sha256=digest) if digest else None


def _from_git(recipe: Recipe, ref: str, cache: Cache) -> Pin:
    url = next(filter(None, (pin.git for pin in recipe.pin)), None)
    if url is None:
        raise BadInput(
            f"{recipe.name} has no sdist for {ref}, and its recipe names no repository.",
            "Add `git` to the recipe's pin, or use --source.",
        )
    commit = str(store_ref(url, ref, None, cache).commit)
    version = _version_in(commit_path(commit, None, cache), recipe)
    return Pin(version=version, git=url, commit=commit)


def _version_in(archive: Path, recipe: Recipe) -> str:
    """Read without running anything. With no version file, the recipe's first pin is assumed."""
    name = recipe.version_file
    if name is None:
        return recipe.pin[0].version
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
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
