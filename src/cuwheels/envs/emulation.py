"""Making a Python for another processor run on this machine, with no binfmt handler.

Its interpreter becomes a script that starts QEMU. So whatever runs `sys.executable` is emulated
too, and the environment is one directory that every runner can mount.
"""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from cuwheels.context import Context
from cuwheels.fetch import conda
from cuwheels.model.lock import CondaPackage
from cuwheels.model.platforms import Platform
from cuwheels.util import write_script

REAL_INTERPRETER = "bin/.python.real"
# How many times longer a check may take there.
SLOWDOWN = 10


def put_under_qemu(
    prefix: Path, qemu: Iterable[CondaPackage], platform: Platform, ctx: Context
) -> None:
    conda.install(qemu, prefix / ".qemu", prefix / ".qemu", ctx)
    interpreter = (prefix / "bin/python").resolve()
    interpreter.rename(prefix / REAL_INTERPRETER)
    top = '"${0%/*}"/..'
    emulator = f"{top}/.qemu/bin/qemu-execve-{platform.machine}"
    sysroot = f"{top}/.qemu/{platform.triplet}/sysroot"
    write_script(interpreter, f'exec {emulator} -L {sysroot} -0 "$0" {top}/{REAL_INTERPRETER} "$@"')


def is_under_qemu(prefix: Path) -> bool:
    return (prefix / REAL_INTERPRETER).exists()


def real_interpreter(prefix: Path) -> Path:
    return prefix / (REAL_INTERPRETER if is_under_qemu(prefix) else "bin/python")


def write_bytecode(native_python: Path, prefix: Path) -> None:
    """Compile every package ahead, since each import would take minutes over it under QEMU."""
    packages = prefix.glob("lib/python3.??/site-packages")
    # Some packages hold files for other Pythons, so a failure means nothing.
    options = "-I", "-m", "compileall", "-qq", "-j0", "-x", "/tests?/"
    subprocess.run([native_python, *options, *packages], env={}, capture_output=True)
