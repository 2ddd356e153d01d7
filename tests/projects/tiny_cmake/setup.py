import os
import subprocess
import sys

from setuptools import setup

options = [f"-DPython_EXECUTABLE={sys.executable}", *os.environ["CMAKE_ARGS"].split()]
subprocess.run(["cmake", "-G", "Ninja", "-B", "../cmake", *options], check=True)
subprocess.run(["cmake", "--build", "../cmake"], check=True)
setup(
    name="tiny-kernels",
    version="1.0",
    packages=["tiny_kernels"],
    package_data={"tiny_kernels": ["*.so"]},
    install_requires=["torch", "tiny-python==1.0"],
)
