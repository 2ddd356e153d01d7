"""The one directory that holds everything cuwheels keeps between runs, and pruning it."""

import inspect
import itertools
import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock
from pydantic import TypeAdapter

from cuwheels.util import code_digest, file_digest, json_digest, remove_tree, write_atomically

LAYOUT_VERSION = "v1"
T = TypeVar("T")
Install = Callable[[Path], None]
MARKER = ".complete"
MARKER_FORMAT = 2  # format 1 is an empty file
# What pruning removes, in order. A pattern's matches go one by one, the least recently used first.
PRUNING_ORDER: dict[str, dict[str, str | None]] = {
    "scratch and logs": {"tmp": "*", "work": "*/", "logs": "*", "answers": None},
    "downloads": {
        "uv": None,
        "uv-projects": None,
        "conda-index": None,
        "conda": None,
        "sources": "*",
        "upstream": "*",
    },
    "toolchains": {"installed": "*/"},
    "compiled objects": {"objects": "*/*"},
    "compiled steps": {"steps": "*/*"},
}
# A build reads each of these entries at once, so they can be pruned while it runs.
SAFE_IN_USE = {"objects", "steps"}
Inode = tuple[int, int]
_LOG_NUMBERS = itertools.count(1)  # one process may start several builds in a second


@dataclass(frozen=True)
class Cache:
    root: Path
    checks_installs: bool = True
    """Whether to look for an install's lost files, which takes half a second for torch."""

    @classmethod
    def default(cls) -> "Cache":
        root = os.environ.get("CUWHEELS_CACHE") or platformdirs.user_cache_dir("cuwheels")
        return cls(Path(root).expanduser().resolve())

    def directory(self, name: str) -> Path:
        path = self.root / LAYOUT_VERSION / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def new_log(self, name: str) -> Path:
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{next(_LOG_NUMBERS)}"
        return self.directory("logs") / f"{name}-{stamp}.log"

    def remembered(self, question: object, shape: type[T], answer: Callable[[], T]) -> T:
        """Call `answer` only the first time that this release of cuwheels is asked `question`."""
        path = self.directory("answers") / f"{json_digest([code_digest(), question])}.json"
        adapter = TypeAdapter(shape)
        with suppress(OSError, ValueError):
            return adapter.validate_json(path.read_bytes())
        value = answer()
        write_atomically(path, adapter.dump_json(value))
        return value

    def in_use(self) -> AbstractContextManager[bool]:
        """Keep toolchains and downloads from being pruned inside the block."""
        return self._locked(exclusive=False)

    def exclusive(self) -> AbstractContextManager[bool]:
        """Yield whether nothing else uses the cache. If so, nothing can start to."""
        return self._locked(exclusive=True)

    @contextmanager
    def _locked(self, exclusive: bool) -> Iterator[bool]:
        import fcntl  # not on every system that `inspect` runs on

        if exclusive:
            operation = fcntl.LOCK_EX | fcntl.LOCK_NB
        else:
            operation = fcntl.LOCK_SH
        with (self.directory("") / "in-use.lock").open("a+") as file:
            try:
                fcntl.flock(file, operation)
                is_held = True
            except BlockingIOError:
                is_held = False
            yield is_held

    def if_installed(self, kind: str, contents: object) -> Path | None:
        path = self._install_path(kind, contents)
        return path if (path / MARKER).exists() else None

    def installed(self, kind: str, contents: object, install: Install) -> Path:
        """Return the directory that holds `contents`, calling `install` unless it is intact.

        It is filled again if it has lost a file, or if the module that defines `install` has
        changed. Prefixes embed their own path, so they are filled in place and marked when done.
        """
        self.directory("installed")
        path = self._install_path(kind, contents)
        code = file_digest(Path(inspect.getfile(install)))
        with FileLock(f"{path}.lock"):
            if not _is_intact(path, code, self.checks_installs):
                with _set_aside(path):
                    path.mkdir()
                    install(path)
                    _mark_complete(path, code)
            path.touch()  # pruning takes what was used longest ago
        return path

    def _install_path(self, kind: str, contents: object) -> Path:
        return self.root / LAYOUT_VERSION / "installed" / f"{kind}-{json_digest(contents)[:16]}"


@contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """Move an old install away. A running build may use it, so only pruning removes it."""
    if not (path / MARKER).exists():
        remove_tree(path)
        yield
        return
    aside = path.rename(path.with_name(f"replaced-{secrets.token_hex(8)}"))
    try:
        yield
    except BaseException:
        remove_tree(path)
        aside.rename(path)
        raise
    os.utime(aside, (0, 0), follow_symlinks=False)


def _mark_complete(directory: Path, code: str) -> None:
    sizes = {}
    for top, directories, names in os.walk(directory):
        directories[:] = set(directories) - {"__pycache__"}  # Python rewrites these as it likes
        for path in (Path(top, name) for name in names):
            sizes[str(path.relative_to(directory))] = path.lstat().st_size
    marker = {"format": MARKER_FORMAT, "code": code, "sizes": sizes}
    write_atomically(directory / MARKER, json.dumps(marker).encode())


def _is_intact(directory: Path, code: str, checks_files: bool) -> bool:
    try:
        marker = json.loads((directory / MARKER).read_bytes())
        if marker["code"] != code:
            return False
        return not checks_files or has_files(directory, marker["sizes"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def has_files(directory: Path, sizes: dict[str, int]) -> bool:
    """Whether every file is there at its size. Scratch space is often purged file by file."""
    try:
        return all(os.lstat(f"{directory}/{name}").st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError):
        return False


@dataclass(frozen=True)
class _Prunable:
    kind: str
    directory: str
    path: Path
    files: dict[Inode, int]
    """Sizes by inode, since toolchains are hard links to downloads."""


def cache_usage(cache: Cache) -> dict[str, int]:
    """Bytes by kind. A file that two kinds share counts for the first."""
    sizes = dict.fromkeys(PRUNING_ORDER, 0)
    seen = set[Inode]()
    for item in _items(cache):
        sizes[item.kind] += sum(size for inode, size in item.files.items() if inode not in seen)
        seen.update(item.files)
    return sizes


def prune_cache(cache: Cache, size: int) -> bool:
    """Shrink the cache to `size`. Return False if a running build prevented that."""
    with cache.exclusive() as is_alone:
        items = list(_items(cache))
        links = Counter(inode for item in items for inode in item.files)
        was_too_large = _total_size(items) > size
        if not is_alone:
            # Only compile results can go now. They are not given up to make room for the rest.
            items = [item for item in items if item.directory in SAFE_IN_USE]
        total = _total_size(items)
        for item in items:
            if total <= size:
                break
            _remove(item.path)
            links.subtract(item.files.keys())
            total -= sum(freed for inode, freed in item.files.items() if not links[inode])
        return is_alone or not was_too_large


def _total_size(items: list[_Prunable]) -> int:
    sizes: dict[Inode, int] = {}
    for item in items:
        sizes |= item.files
    return sum(sizes.values())


def _items(cache: Cache) -> Iterator[_Prunable]:
    for kind, directories in PRUNING_ORDER.items():
        for name, pattern in directories.items():
            directory = cache.directory(name)
            if directory.is_symlink():  # it belongs to another cache
                continue
            paths = directory.glob(pattern) if pattern else [directory]
            for path in sorted(paths, key=_last_used):
                yield _Prunable(kind, name, path, _file_sizes(path))


def _last_used(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return 0


def _file_sizes(path: Path) -> dict[Inode, int]:
    if path.is_dir() and not path.is_symlink():
        files = [f"{top}/{name}" for top, _, names in os.walk(path) for name in names]
    else:
        files = [str(path)]
    sizes = {}
    for file in files:
        with suppress(FileNotFoundError):
            status = os.lstat(file)
            sizes[status.st_dev, status.st_ino] = status.st_size
    return sizes


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Rename it first, so that an interrupted removal does not look like a complete install.
        remove_tree(path.rename(path.with_name(f"removed-{os.urandom(8).hex()}")))
    else:
        path.unlink(missing_ok=True)
