"""The smoke test of a recipe that has none: load every native library in the wheel.

This file runs under the wheel's own Python. It is given the libraries, each with whether it is a
Python module. One that is not is tried in a process of its own, because a package may hold two
that exclude each other, such as the same operators for the CPU and for CUDA.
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
    files = {path: str(package.locate_file(path)) for path in libraries}
    # A library that does not load by itself may need one that its package loads first.
    alone = [path for path in libraries if not libraries[path] and _loads_alone(files[path])]
    for path, is_module in libraries.items():
        *parents, file = path.split("/")
        if parents and parents[0].isidentifier():
            importlib.import_module(parents[0])
        if is_module:
            importlib.import_module(".".join([*parents, file.partition(".")[0]]))
        elif path not in alone and not _is_loaded(file):
            ctypes.CDLL(files[path], os.RTLD_NOW)


def _loads_alone(path: str) -> bool:
    child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            ctypes.CDLL(path, os.RTLD_NOW)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _is_loaded(file: str) -> bool:
    """A wheel cannot hold links, so libx.so and libx.so.1 are copies of one library."""
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        return f"/{file.partition('.so')[0]}.so" in maps.read()
