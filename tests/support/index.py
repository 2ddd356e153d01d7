"""A package index on loopback, and small made-up packages to put on it."""

import io
import tarfile
from contextlib import contextmanager

from packaging.utils import canonicalize_name

from support.http import serving
from support.wheels import made_up_wheel

LINUX = "cp312-cp312-manylinux_2_28_x86_64"
# Its setup.py leaves a file behind if it is ever run.
SETUP = """\
import os, pathlib
pathlib.Path(os.environ["RAN_SETUP"]).touch()
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(name={name!r}, version={version!r}, install_requires={requires!r}, ext_modules={modules})
"""


def package_files(name, version="1.0", requires=("torch",), is_extension=True):
    setup = SETUP.format(name=name, version=version, requires=list(requires), modules="[]")
    if is_extension:
        return {"setup.py": setup, "k.cu": "// a kernel\n"}
    return {
        "setup.py": setup.replace("from torch", "# ")
        .replace("Extension", "")
        .replace("ext_modules", "py_modules")
    }


def write_sdist(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


class Index:
    def __init__(self, directory, url):
        self.directory = directory
        self.url = url

    def wheel(self, name, version="1.0", requires=(), tag="py3-none-any"):
        directory = self.directory / canonicalize_name(name)
        return made_up_wheel(directory, name.replace("-", "_"), version, None, tag, requires)

    def sdist(self, name, version="1.0", files=None, **package):
        files = files or package_files(name, version, **package)
        file = f"{name.replace('-', '_')}-{version}.tar.gz"
        return write_sdist(self.directory / canonicalize_name(name) / file, files)


@contextmanager
def package_index(directory):
    directory.mkdir(parents=True)
    with serving(directory) as url:
        yield Index(directory, url)
