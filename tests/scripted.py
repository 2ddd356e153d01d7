"""A package whose whole build is one shell script, which makes odd builds quick to write."""

import zipfile
from pathlib import Path

from support import write_files, write_recipe

NVCC = "nvcc -gencode=arch=compute_80,code=sm_80 -Xcompiler -fPIC"
BACKEND = """
import pathlib, subprocess, zipfile
def build_wheel(out, config_settings=None, metadata_directory=None):
    subprocess.run(["sh", "-e", "build.sh"], check=True)
    name, info = "tiny_ext-1.0-py3-none-linux_x86_64.whl", "tiny_ext-1.0.dist-info"
    with zipfile.ZipFile(pathlib.Path(out, name), "w") as wheel:
        for path in filter(pathlib.Path.is_file, pathlib.Path("tiny_ext").rglob("*")):
            wheel.writestr(str(path), path.read_bytes())
        fields = "Metadata-Version: 2.1\\nName: tiny-ext\\nVersion: 1.0\\n"
        wheel.writestr(f"{info}/METADATA", fields)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-linux_x86_64\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
FILES = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n',
    "b.py": BACKEND,
    "tiny_ext/__init__.py": "",
}
NO_PIN = {"version": "1.0", "sdist-sha256": "0" * 64}


def scripted(folder, script, smoke="import tiny_ext", files=None, **tables):
    """Return the recipe, and the options that name the source."""
    write_files(folder / "source", FILES | {"build.sh": script} | (files or {}))
    tables = {"cuda": {"kernels": "none"}, "check": {"smoke": smoke}} | tables
    return write_recipe(folder, NO_PIN, **tables), ["--source", folder / "source"]


def member(built, name):
    with zipfile.ZipFile(Path(built["wheel"])) as wheel:
        return wheel.read(name)
