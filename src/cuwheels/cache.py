"""The one folder that holds everything cuwheels keeps between runs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from cuwheels.errors import FetchFailed
from cuwheels.files import json_digest

LAYOUT_VERSION = "v1"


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

    def if_installed(self, kind: str, contents: object) -> Path | None:
        path = self._install_path(kind, contents)
        return path if (path / ".complete").exists() else None

    def installed(self, kind: str, contents: object, install: Callable[[Path], None]) -> Path:
        """Return the folder that holds `contents`, calling `install` if it is not complete.

        Prefixes embed their own path, so they are filled in place and marked when done.
        """
        self.folder("installed")
        path = self._install_path(kind, contents)
        complete = path / ".complete"
        with FileLock(f"{path}.lock"):
            if not complete.exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                install(path)
                complete.touch()
        return path

    def _install_path(self, kind: str, contents: object) -> Path:
        return self.root / LAYOUT_VERSION / "installed" / f"{kind}-{json_digest(contents)[:16]}"
