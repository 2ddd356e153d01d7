"""A Python for uv to resolve with, which passes for any version and runs no package's code.

uv asks an interpreter what it is, in isolated mode. It starts it again, in the usual mode, only to
run a build backend. A `.pth` file answers the first, and replaces the process in the second.
"""

import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheels.context import Context
from cuwheels.model.tags import python_number

STARTUP = """\
import os, sys
if not sys.flags.isolated:
    try:
        os.execv({command!r}[0], [*{command!r}, *sys.orig_argv[1:]])
    finally:
        os._exit(1)
import platform, sysconfig
platform.python_version = lambda: {version!r}
platform.python_version_tuple = lambda: tuple({version!r}.split("."))
sysconfig.get_config_vars()["Py_GIL_DISABLED"] = {is_free_threaded}
"""
RUN_MODULE = (
    "import runpy, sys; sys.path[:] = {path!r}; runpy.run_module({module!r}, None, '__main__')"
)


@contextmanager
def stand_in_python(python: str, ctx: Context, backend: str | None = None) -> Iterator[Path]:
    """Yield the interpreter. Where uv would run a build backend, the module `backend` runs.

    `python` may name a patch release, as in 3.12.4 or 3.14.0t. By default, it is the last possible.
    """
    command = ["/bin/false"]
    if backend:
        path = [entry for entry in sys.path if Path(entry).is_absolute()]
        command = [sys.executable, "-I", "-c", RUN_MODULE.format(path=path, module=backend)]
    version = ".".join([*python_number(python).split("."), "99"][:3])
    startup = STARTUP.format(
        command=command, version=version, is_free_threaded=int(python.endswith("t"))
    )
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as directory:
        venv.create(directory, symlinks=True)
        (site_packages,) = Path(directory).glob("lib/*/site-packages")
        (site_packages / "stand-in.pth").write_text(f"import sys; exec({startup!r}, {{}})\n")
        yield Path(directory, "bin/python")
