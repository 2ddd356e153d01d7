"""Tells setuptools the files of an exported repository, as setuptools-scm would in a checkout."""

import os
from pathlib import Path


def find_files(directory: str = "") -> list[str]:
    listed = Path(__file__).with_suffix(".txt").read_bytes().split(b"\0")
    root = Path(directory).resolve()
    paths = (Path(os.fsdecode(name)) for name in listed if name)
    return [str(Path(directory, path.relative_to(root))) for path in paths if root in path.parents]
