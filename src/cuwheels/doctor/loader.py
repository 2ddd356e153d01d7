"""The loader of a user's own environment, on this machine."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from cuwheels.binary.elf import Binary
from cuwheels.binary.loader import Library, Loader, System, library_at
from cuwheels.doctor.running import output_of

SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")


def loader_of(python: Path, loaded: list[Path], files: Mapping[Path, Binary]) -> Loader:
    library_path = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return Loader(library_at(python.resolve()), loaded, System(_find, library_path), files)


def _find(name: str) -> Iterator[Library]:
    paths = [*_ld_so_cache().get(name, []), *(Path(folder, name) for folder in SYSTEM_FOLDERS)]
    return filter(None, map(library_at, paths))


@cache
def _ld_so_cache() -> dict[str, list[Path]]:
    paths = defaultdict(list)
    if ldconfig := shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}"):
        listed = output_of(ldconfig, "-p")
        for name, path in re.findall(r"^\s+(\S+) .* => (.+)$", listed, re.MULTILINE):
            paths[name].append(Path(path))
    return paths
