"""Measuring the cache, and shrinking it by what is cheapest to get again."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.files import remove_tree

# In the order of pruning. With a pattern, its matches go one by one, those used longest ago first.
KINDS: dict[str, dict[str, str | None]] = {
    "scratch and logs": {"tmp": "*", "work": "*/", "logs": "*"},
    "downloads": {"uv": None, "conda-index": None, "conda": None, "sources": "*", "upstream": "*"},
    "toolchains": {"installed": "*/"},
    "compiled objects": {"ccache": None, "objects": "*/*"},  # only an older cuwheels fills ccache
    "compiled steps": {"steps": "*/*"},
}
# A build reads each of these in one go, so they may vanish under it.
SAFE_IN_USE = {"objects", "steps"}

Inode = tuple[int, int]


@dataclass(frozen=True)
class Item:
    kind: str
    folder: str
    path: Path
    files: dict[Inode, int]
    """Sizes by inode, since toolchains are hard links to downloads."""


def usage(cache: Cache) -> dict[str, int]:
    """Bytes by kind. A file that two kinds share counts for the first."""
    sizes, seen = dict.fromkeys(KINDS, 0), set[Inode]()
    for item in _items(cache):
        sizes[item.kind] += sum(size for inode, size in item.files.items() if inode not in seen)
        seen.update(item.files)
    return sizes


def prune(cache: Cache, size: int) -> bool:
    """Shrink the cache to `size`. Return False if a build kept that from being done."""
    with cache.alone() as is_alone:
        items = list(_items(cache))
        holders = Counter(inode for item in items for inode in item.files)
        total = sum({i: size for item in items for i, size in item.files.items()}.values())
        if not is_alone:
            # Hours of compiling must not go to make room for downloads that only have to wait.
            items = [item for item in items if item.folder in SAFE_IN_USE]
            too_much, total = total > size, sum(sum(item.files.values()) for item in items)
        for item in items:
            if total <= size:
                break
            _remove(item.path)
            holders.subtract(item.files.keys())
            total -= sum(size for inode, size in item.files.items() if not holders[inode])
        return is_alone or not too_much


def _items(cache: Cache) -> Iterator[Item]:
    for kind, folders in KINDS.items():
        for name, pattern in folders.items():
            folder = cache.folder(name)
            if folder.is_symlink():  # it belongs to another cache
                continue
            for path in sorted(folder.glob(pattern), key=_last_used) if pattern else [folder]:
                yield Item(kind, name, path, _files(path))


def _last_used(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return 0


def _files(path: Path) -> dict[Inode, int]:
    is_tree = path.is_dir() and not path.is_symlink()
    walked = ((top, name) for top, _, names in os.walk(path) for name in names)
    found = {}
    for top, name in walked if is_tree else [(str(path.parent), path.name)]:
        with suppress(FileNotFoundError):
            status = os.lstat(f"{top}/{name}")
            found[status.st_dev, status.st_ino] = status.st_size
    return found


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Half a folder must not pass for a whole one, even if this is interrupted.
        remove_tree(path.rename(path.with_name(f"removed-{os.urandom(8).hex()}")))
    else:
        path.unlink(missing_ok=True)
