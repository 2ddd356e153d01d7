"""What the fixture trees share. Each has upstream's entry point, and demands its switches."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution


def demand(**variables):
    for name, value in variables.items():
        assert os.environ.get(name) == value, f"{name} is {os.environ.get(name)!r}, not {value!r}"


def demand_file(variable, relative):
    assert Path(os.environ[variable], relative).exists(), f"{variable} has no {relative}"


def package(name, *files):
    """Make empty files, so that the trees need not hold them."""
    for file in ("__init__.py", *files):
        Path(name, file).parent.mkdir(parents=True, exist_ok=True)
        Path(name, file).touch()
    return {"packages": [name], "package_data": {name: ["**"]}, "distclass": WithBinaries}


def cmake(*options):
    assert shutil.which("ninja")
    subprocess.run(["cmake", "-G", "Ninja", "-B", "build/cmake", *options], check=True)
    subprocess.run(["cmake", "--build", "build/cmake"], check=True)


class WithBinaries(Distribution):
    def has_ext_modules(self):
        return True
