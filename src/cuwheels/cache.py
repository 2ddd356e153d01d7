"""The one folder that holds everything cuwheels keeps between runs."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from cuwheels.errors import FetchFailed
from cuwheels.files import json_digest, remove_tree
from cuwheels.installs import MARKER, code_digest, is_intact, mark_complete

LAYOUT_VERSION = "v1"

Install = Callable[[Path], None]


@dataclass(frozen=True)
class Cache:
    root: Path
    offline: bool = False
    """Whether the cache is all that there is."""

    @classmethod
    def default(cls, offline: bool = False) -> "Cache":
        root = os.environ.get("CUWHEELS_CACHE") or platformdirs.user_cache_dir("cuwheels")
        return cls(Path(root).expanduser().resolve(), offline)

    def folder(self, name: str) -> Path:
        path = self.root / LAYOUT_VERSION / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def require_network(self, what: str) -> None:
        if self.offline:
            raise FetchFailed(
                f"{what} has not been fetched, and this run is offline.",
                "Run `cuwheels fetch` with the same options and cache where there is a network.",
            )

    def in_use(self) -> AbstractContextManager[bool]:
        """Keep toolchains and downloads from being pruned."""
        return self._locked(alone=False)

    def alone(self) -> AbstractContextManager[bool]:
        """Yield whether nothing else uses the cache. If so, nothing can start to."""
        return self._locked(alone=True)

    @contextmanager
    def _locked(self, alone: bool) -> Iterator[bool]:
        import fcntl  # not on every system that `inspect` runs on

        with (self.folder("") / "in-use.lock").open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
                is_held = True
            except BlockingIOError:
                is_held = False
            yield is_held

    def if_installed(self, kind: str, contents: object) -> Path | None:
        path = self._install_path(kind, contents)
        return path if (path / MARKER).exists() else None

    def installed(
        self, kind: str, contents: object, install: Install, *edits: Callable[..., object]
    ) -> Path:
        """Return the folder that holds `contents`, calling `install` unless it is intact.

        It is filled again if it has lost a file, or if the code of `install` or `edits` has
        changed. Prefixes embed their own path, so they are filled in place and marked when done.
        """
        self.folder("installed")
        path, code = self._install_path(kind, contents), code_digest([install, *edits])
        with FileLock(f"{path}.lock"):
            if not is_intact(path, code):
                with _set_aside(path):
                    path.mkdir()
                    install(path)
                    mark_complete(path, code)
            path.touch()  # pruning takes what was used longest ago
        return path

    def _install_path(self, kind: str, contents: object) -> Path:
        return self.root / LAYOUT_VERSION / "installed" / f"{kind}-{json_digest(contents)[:16]}"


@contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """A running build may have the old folder mounted, so only pruning removes it."""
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
