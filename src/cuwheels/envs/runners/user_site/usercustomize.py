"""Every Python of a build imports this. It lists directories in order, on any file system.

Otherwise a `glob("*.cu")` would decide the order of linking by chance.
"""

import importlib
import os
from collections.abc import Iterator
from typing import Any

_listdir = os.listdir
_scandir = os.scandir


class _Scandir(Iterator[Any]):
    def __init__(self, path: Any = None) -> None:
        with _scandir(path) as entries:
            self._entries = iter(sorted(entries, key=lambda entry: entry.name))

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "_Scandir":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Listdir:
    """Not a function, since Python 3.10's pathlib would turn one into a method."""

    def __call__(self, path: Any = None) -> list[Any]:
        return sorted(_listdir(path))


vars(os).update(listdir=_Listdir(), scandir=_Scandir)
os.supports_fd.update([os.listdir, os.scandir])


if os.environ.get("CUWHEELS_ASSUMED_GPUS"):
    importlib.import_module("cuwheels_gpus").install()
