"""Compile flashinfer's ahead-of-time modules, and lay them out as the project ../jit-cache."""

import importlib
import os
import re
import sys
from pathlib import Path

SOURCE = Path.cwd()
PROJECT = SOURCE.parent / "jit-cache"
PACKAGE = PROJECT / "flashinfer_jit_cache"
VERSION = os.environ["JIT_CACHE_VERSION"]

PYPROJECT = f"""\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "flashinfer-jit-cache"
version = "{VERSION}"
description = "FlashInfer's kernels, compiled ahead of time"
license = "Apache-2.0"
dependencies = ["flashinfer-python=={VERSION}"]

[tool.setuptools]
packages = ["flashinfer_jit_cache"]
package-data = {{ flashinfer_jit_cache = ["jit_cache/*/*.so"] }}
"""
# flashinfer reads these two names.
INIT = """\
from importlib.metadata import version
from pathlib import Path

__version__ = version("flashinfer-jit-cache")


def get_jit_cache_dir() -> str:
    return str(Path(__file__).with_name("jit_cache"))
"""


def is_wanted(spec):
    """Upstream lists a few modules for Hopper whatever the targets are."""
    planned = {arch.partition(".")[0] for arch in os.environ["FLASHINFER_CUDA_ARCH_LIST"].split()}
    own = re.findall(r"code=sm_(\d+)\d", " ".join(spec.extra_cuda_cflags or ()))
    is_named = re.fullmatch(os.environ.get("JIT_CACHE_MODULES", ".*"), spec.name)
    return is_named and (not own or planned.intersection(own))


sys.path.insert(0, str(SOURCE))
sys.dont_write_bytecode = True
# CCCL is looked for in flashinfer/data, which only the build backend lays out.
importlib.import_module("build_backend").get_requires_for_build_editable()
aot = importlib.import_module("flashinfer.aot")
# The modules for 10.0 put links to their headers into flashinfer-cubin, which is read-only here.
cubins = SOURCE.parent / "cubins"
cubins.mkdir()
for artifacts in aot.jit_env.FLASHINFER_CUBIN_DIR.iterdir():
    (cubins / artifacts.name).symlink_to(artifacts)
aot.jit_env.FLASHINFER_CUBIN_DIR = cubins
every_module = aot.gen_all_modules
aot.gen_all_modules = lambda *arguments: list(filter(is_wanted, every_module(*arguments)))
aot.compile_and_package_modules(
    PACKAGE / "jit_cache", SOURCE.parent / "modules", SOURCE, verbose=True, skip_prebuilt=False
)
(PROJECT / "pyproject.toml").write_text(PYPROJECT)
(PROJECT / "LICENSE").write_bytes((SOURCE / "LICENSE").read_bytes())
(PACKAGE / "__init__.py").write_text(INIT)
