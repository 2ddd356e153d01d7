"""The smoke test of a recipe that has none: load every native library in the wheel.

This file runs under the wheel's own Python. It is given the libraries, each with whether it is a
Python module.
"""

import ctypes
import importlib
import importlib.metadata
import importlib.util
import os


def load_all(name: str, libraries: dict[str, bool]) -> None:
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    if not libraries:
        raise RuntimeError(f"{name} holds no native library: its build compiled nothing")
    package = importlib.metadata.distribution(name)
    for path, is_module in libraries.items():
        *parents, file = path.split("/")
        if parents and parents[0].isidentifier():
            importlib.import_module(parents[0])
        if is_module:
            importlib.import_module(".".join([*parents, file.partition(".")[0]]))
        elif not _is_loaded(file):
            ctypes.CDLL(str(package.locate_file(path)), os.RTLD_NOW)


def _is_loaded(file: str) -> bool:
    """A wheel cannot hold links, so libx.so and libx.so.1 are copies of one library."""
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        return f"/{file.partition('.so')[0]}.so" in maps.read()
