"""A package whose whole build is one shell script, which makes odd builds quick to write."""

import shutil

from support.projects import NO_PIN, PROJECTS, write_recipe
from support.trees import commit_all, write_files

NVCC = "nvcc -gencode=arch=compute_80,code=sm_80 -Xcompiler -fPIC"
BACKEND = """
import pathlib, platform, subprocess, zipfile
def build_wheel(out, config_settings=None, metadata_directory=None):
    subprocess.run(["sh", "-e", "build.sh"], check=True)
    tag = f"py3-none-linux_{platform.machine()}"
    name, info = f"tiny_ext-1.0-{tag}.whl", "tiny_ext-1.0.dist-info"
    with zipfile.ZipFile(pathlib.Path(out, name), "w") as wheel:
        for path in filter(pathlib.Path.is_file, pathlib.Path("tiny_ext").rglob("*")):
            wheel.writestr(str(path), path.read_bytes())
        fields = "Metadata-Version: 2.1\\nName: tiny-ext\\nVersion: 1.0\\n"
        wheel.writestr(f"{info}/METADATA", fields)
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\\nTag: {tag}\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
FILES = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n',
    "b.py": BACKEND,
    "tiny_ext/__init__.py": "",
}


def scripted(directory, script, smoke="import tiny_ext", files=None, **tables):
    """Return the recipe, and the options that name the source."""
    write_files(directory / "source", FILES | {"build.sh": script} | (files or {}))
    tables = {"cuda": {"kernels": "none"}, "check": {"smoke": smoke}} | tables
    return write_recipe(directory, NO_PIN, **tables), ["--source", directory / "source"]


def kernels_repository(directory):
    """Return the pin of a package with tiny's two kernels, which builds without importing torch."""
    tree = shutil.copytree(PROJECTS / "tiny_kernels", directory / "tiny")
    shutil.copytree(PROJECTS / "tiny_common", tree / "third_party/common")
    write_files(tree, FILES)
    return {"version": "1.0", "git": str(tree), "commit": commit_all(tree)}


def own_kernels(tree, settings='gpus = "8.0"'):
    """Lay out the same package as an author's own project, with its [tool.cuwheels]."""
    shutil.copytree(PROJECTS / "tiny_kernels", tree, dirs_exist_ok=True)
    shutil.copytree(PROJECTS / "tiny_common", tree / "third_party/common")
    project = f'[project]\nname = "tiny-ext"\nversion = "1.0"\n\n[tool.cuwheels]\n{settings}\n'
    write_files(tree, FILES | {"pyproject.toml": f"{FILES['pyproject.toml']}\n{project}"})
    return tree
