"""The one folder that holds everything cuwheels keeps between runs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from cuwheels.files import json_digest

LAYOUT_VERSION = "v1"


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> "Cache":
        root = os.environ.get("CUWHEELS_CACHE") or platformdirs.user_cache_dir("cuwheels")
        return cls(Path(root).expanduser().resolve())

    def folder(self, name: str) -> Path:
        path = self.root / LAYOUT_VERSION / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def installed(self, kind: str, contents: object, install: Callable[[Path], None]) -> Path:
        """Return the folder that holds `contents`, calling `install` if it is not complete.

        Prefixes embed their own path, so they are filled in place and marked when done.
        """
        path = self.folder("installed") / f"{kind}-{json_digest(contents)[:16]}"
        complete = path / ".complete"
        with FileLock(f"{path}.lock"):
            if not complete.exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                install(path)
                complete.touch()
        return path
