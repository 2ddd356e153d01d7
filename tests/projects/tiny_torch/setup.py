"""A package named torch, with one C function for others to link."""

import os
import subprocess
from pathlib import Path

from setuptools import setup

version = os.environ["VERSION"]
Path("torch/lib").mkdir(parents=True)
Path("torch/version.py").write_text(f"__version__ = {version!r}\ncuda = '13.3'\n")
Path("torch/__init__.py").write_text(
    "import ctypes, iniconfig\nctypes.CDLL(__path__[0] + '/lib/libc10.so')\n"
)
Path("c10.c").write_text("int c10_seven(void) { return 7; }")
link = ["-shared", "-fPIC", "-Wl,-soname,libc10.so", "-o", "torch/lib/libc10.so"]
subprocess.run([os.environ["CC"], "c10.c", *link], check=True)
setup(
    name="torch",
    version=version,
    packages=["torch"],
    package_data={"torch": ["lib/*"]},
    install_requires=["iniconfig"],
)
