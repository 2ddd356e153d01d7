"""Installing locked tools as prefixes that work at the paths where a runner shows them."""

import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.files import file_digest, json_digest, write_atomically, write_script
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.stand_in import write_stand_in
from cuwheels.spec.lock import CondaPackage, Lock, LockedEnvironment, PypiPackage

GCC_PREFIX = "x86_64-conda-linux-gnu-"
COMPILERS = {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++"}
SPECS = "lib/gcc/*/*/specs"
SYSTEM_PACKAGES = re.compile(r"sysroot_.*|(libstdcxx|libgcc)(-ng)?|libzlib")
LOADED_FILE = ".loaded-by-torch"
# Builds see the prefix read-only, so torch's bytecode has to be written beforehand.
WARM_UP = """
import torch
print(open("/proc/self/maps").read(), flush=True)
import torch.utils.cpp_extension
"""


@dataclass(frozen=True)
class Installer:
    cache: Cache
    seen_at: Callable[[str, Path], Path]
    """Where the build will see the folder that plays a role: the runner decides."""

    def tools(self, lock: Lock) -> Path:
        """gcc, binutils, the sysroot and shell tools."""
        packages = lock.conda["tools"]

        def install(prefix: Path) -> None:
            conda.install(packages, prefix, self.seen_at("tools", prefix), self.cache)
            _drop_implicit_rpath(prefix)
            _link_against_own_libstdcxx(prefix)
            _add_plain_names(prefix)

        return self._installed("tools", packages, install)

    def compilers(self, lock: Lock) -> Path:
        """Links to gcc and g++ alone, for a PATH whose other programs should stay the user's."""
        tools = self.tools(lock)

        def install(folder: Path) -> None:
            for name, compiler in COMPILERS.items():
                (folder / name).symlink_to(tools / "bin" / f"{GCC_PREFIX}{compiler}")

        return self.cache.installed("compilers", tools.name, install)

    def prefix(self, recipe_lock: Lock) -> Path | None:
        """What a recipe needs from conda-forge, if anything."""
        packages = recipe_lock.conda.get("build", ())

        def install(prefix: Path) -> None:
            conda.install(packages, prefix, self.seen_at("prefix", prefix), self.cache)

        return self._installed("prefix", packages, install) if packages else None

    def python(self, locked: LockedEnvironment) -> Path:
        interpreter, wheels = locked.interpreter, locked.packages

        def install(prefix: Path) -> None:
            seen = self.seen_at("python", prefix)
            conda.install(interpreter, prefix, seen, self.cache)
            python = prefix / "bin/python"
            pypi.install(wheels, python, self.cache, None, locked.torch_source, locked.glibc)
            _move_shebangs(prefix, seen)
            warm_up = subprocess.run([python, "-I", "-c", WARM_UP], env={}, capture_output=True)
            own = re.findall(rb"(?m) %s/(.*)$" % re.escape(bytes(prefix.resolve())), warm_up.stdout)
            (prefix / LOADED_FILE).write_bytes(b"\n".join(sorted(set(own))))

        return self._installed("python", (*interpreter, *wheels), install)

    def _installed(
        self,
        role: str,
        packages: tuple[CondaPackage | PypiPackage, ...],
        install: Callable[[Path], None],
    ) -> Path:
        contents = [[p.sha256 for p in packages], str(self.seen_at(role, self.cache.root))]
        return self.cache.installed(role, contents, install, write_stand_in)


def gcc_digest(tools: Path) -> str:
    """The folder's name is the digest of its locked packages. Of gcc's files we edit only specs."""
    return json_digest([tools.name, *map(file_digest, sorted(tools.glob(SPECS)))])


def loaded_by_torch(prefix: Path) -> list[Path]:
    """The files of an installed Python environment that `import torch` really loads."""
    names = (prefix / LOADED_FILE).read_bytes().splitlines()
    return [prefix / os.fsdecode(name) for name in names]


def install_bubblewrap(lock: Lock, cache: Cache) -> Path:
    packages = lock.conda["sandbox"]
    prefix = cache.installed(
        "sandbox",
        [package.sha256 for package in packages],
        lambda prefix: conda.install(packages, prefix, prefix, cache),
    )
    return prefix / "bin/bwrap"


def install_system_libraries(lock: Lock, cache: Cache) -> Path:
    """glibc and the C++ runtime, without the compilers."""
    packages = [p for p in lock.conda["tools"] if SYSTEM_PACKAGES.fullmatch(p.name)]
    return cache.installed(
        "system",
        [package.sha256 for package in packages],
        lambda prefix: conda.install(packages, prefix, prefix, cache),
    )


def _add_plain_names(prefix: Path) -> None:
    """conda-forge installs gcc and binutils only under cross-compiler names."""
    for name, compiler in COMPILERS.items():
        write_stand_in(prefix / "bin" / name, GCC_PREFIX + compiler)
    for name in ("ar", "ranlib"):  # -D keeps dates and owners out of an archive
        write_script(prefix / "bin" / name, f'exec "${{0%/*}}"/{GCC_PREFIX}{name} -D "$@"')
    if not (prefix / "bin/sh").exists():
        (prefix / "bin/sh").symlink_to("bash")
    for tool in prefix.glob(f"bin/{GCC_PREFIX}*"):
        plain = tool.with_name(tool.name.removeprefix(GCC_PREFIX))
        if not plain.exists():
            plain.symlink_to(tool.name)


def _drop_implicit_rpath(prefix: Path) -> None:
    """conda-forge's gcc would write its own prefix into everything that it links."""
    for specs in prefix.glob(SPECS):
        write_atomically(specs, re.sub(rb"-rpath [^}\n]*/lib", b"", specs.read_bytes()))


def _link_against_own_libstdcxx(prefix: Path) -> None:
    """conda-forge's older gcc builds would take the newest one, and need its symbol versions."""
    own = prefix / GCC_PREFIX.rstrip("-") / "lib/libstdc++.so"
    for link in prefix.glob("lib/gcc/*/*/libstdc++.so"):
        if own.exists() and link.resolve().parent == (prefix / "lib").resolve():
            link.unlink()
            link.symlink_to(os.path.relpath(own, link.parent))


def _move_shebangs(prefix: Path, seen: Path) -> None:
    here, there = bytes(prefix / "bin/python"), bytes(seen / "bin/python")
    for script in (prefix / "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            start = file.read(2 * len(here) + 64)
        if start.startswith(b"#!") and here in start:
            write_atomically(script, script.read_bytes().replace(here, there))
            script.chmod(0o755)
