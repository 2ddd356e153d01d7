"""Installing gcc, CUDA_HOME and Python from a lock, each as a directory in the cache.

Every compiler is put behind a wrapper script, through which a build reaches the compile cache.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cuwheels.context import Context
from cuwheels.envs.emulation import put_under_qemu, write_bytecode
from cuwheels.envs.stubs import remake_stubs
from cuwheels.envs.toolkit import toolkit_contents
from cuwheels.fetch import conda, pypi
from cuwheels.model.components import STUBS
from cuwheels.model.lock import CondaPackage, Lock, LockedPython, LockedToolkit, Locks, PypiPackage
from cuwheels.model.platforms import HOST_PLATFORM, PRIMARY_PLATFORM, Platform, platform_named
from cuwheels.util import (
    file_digest,
    file_state,
    json_digest,
    remove_tree,
    write_atomically,
    write_script,
)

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
# gcc 12 gave this function a new symbol version, and left its body as it was.
CONDITION_WAIT = """
#include <condition_variable>
asm(".hidden _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE");
void std::condition_variable::wait(std::unique_lock<std::mutex> &lock) {
    pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}
"""
# gcc 14 calls this from most `noexcept` functions.
CALL_TERMINATE = """
#include <cxxabi.h>
#include <exception>
asm(".hidden __cxa_call_terminate");
extern "C" void __cxa_call_terminate(void *exception) noexcept {
    if (exception) abi::__cxa_begin_catch(exception);
    std::terminate();
}
"""
# What neither manylinux's libstdc++ nor torch has, by the first gcc whose code needs it.
NEWER_FUNCTIONS = {12: CONDITION_WAIT, 14: CALL_TERMINATE}
# Where each tool stands in CUDA_HOME, and where it is moved to make room for its wrapper.
# nvcc finds the others beside itself, so it stays in bin; ptxas writes its own name into cubins.
CUDA_TOOLS = {
    "bin/nvcc": "bin/nvcc.real",
    "bin/cudafe++": "bin/real/cudafe++",
    "bin/fatbinary": "bin/real/fatbinary",
    "bin/ptxas": "bin/real/ptxas",
    "nvvm/bin/cicc": "nvvm/bin/real/cicc",
}


@dataclass(frozen=True)
class Installer:
    ctx: Context
    container_path: Callable[[str, Path], Path]
    """Gives the path at which a build will see a directory, by its role. The runner decides."""

    def install_all(self, locks: Locks) -> None:
        """Install everything that a build and its checks run."""
        install_bubblewrap(locks.toolchain, self.ctx)
        install_system_libraries(locks.toolchain, self.ctx)
        install_cuda(locks.toolkit, self.ctx)
        self.tools(locks.toolchain)
        self.prefix(locks.recipe)
        self.build_pythons(locks)
        self.python(locks.environment("check"))

    def tools(self, lock: Lock) -> Path:
        """gcc, binutils, the sysroot and shell tools."""
        packages = lock.conda["tools"]
        triplet = platform_named(lock.platform).triplet

        def install(prefix: Path) -> None:
            conda.install(packages, prefix, self.container_path("tools", prefix), self.ctx)
            _drop_implicit_rpath(prefix)
            _link_against_matching_libstdcxx(prefix, triplet)
            _add_newer_functions(prefix, triplet)
            _add_plain_names(prefix, triplet)

        return self._installed("tools", packages, install)

    def compilers(self, lock: Lock) -> Path:
        """Links to gcc and g++ alone, for a PATH whose other programs should stay the user's."""
        tools = self.tools(lock)
        triplet = platform_named(lock.platform).triplet

        def install(directory: Path) -> None:
            for name, compiler in COMPILERS.items():
                (directory / name).symlink_to(tools / "bin" / f"{triplet}-{compiler}")

        return self.ctx.cache.installed("compilers", tools.name, install)

    def prefix(self, recipe_lock: Lock) -> Path | None:
        """What a recipe needs from conda-forge, if anything."""
        packages = recipe_lock.conda.get("build", ())

        def install(prefix: Path) -> None:
            conda.install(packages, prefix, self.container_path("prefix", prefix), self.ctx)

        if not packages:
            return None
        return self._installed("prefix", packages, install)

    def build_pythons(self, locks: Locks) -> tuple[Path, Path | None]:
        """The environment that runs a build, and the one that a cross build compiles against."""
        locked = locks.environment("build")
        if locks.native is None:
            return self.python(locked), None
        target = self._installed(
            "target", _all_of(locked), lambda at: self._fill(locked, "target", at)
        )
        return self.python(locks.native), target

    def python(self, locked: LockedPython) -> Path:
        def install(prefix: Path) -> None:
            self._fill(locked, "python", prefix)
            emulation = locked.emulation
            if emulation:
                native = _install_in_place("interpreter", emulation.native_interpreter, self.ctx)
                write_bytecode(native / "bin/python", prefix)
            python = prefix / "bin/python"
            warm_up = subprocess.run([python, "-I", "-c", WARM_UP], env={}, capture_output=True)
            loaded = re.findall(
                rb"(?m) %s/(.*)$" % re.escape(bytes(prefix.resolve())), warm_up.stdout
            )
            (prefix / LOADED_FILE).write_bytes(b"\n".join(sorted(set(loaded))))

        return self._installed("python", _all_of(locked), install)

    def _fill(self, locked: LockedPython, role: str, prefix: Path) -> None:
        inside = self.container_path(role, prefix)
        python = prefix / "bin/python"
        conda.install(locked.interpreter, prefix, inside, self.ctx)
        if locked.emulation:
            put_under_qemu(prefix, locked.emulation.qemu, locked.platform, self.ctx)
        source = locked.torch_source
        glibc = locked.glibc
        pypi.install(locked.packages, python, locked.platform, self.ctx, None, source, glibc)
        _move_shebangs(prefix, inside)

    def _installed(
        self,
        role: str,
        packages: tuple[CondaPackage | PypiPackage, ...],
        install: Callable[[Path], None],
    ) -> Path:
        contents = [
            [p.sha256 for p in packages],
            str(self.container_path(role, self.ctx.cache.root)),
        ]
        return self.ctx.cache.installed(role, contents, install)


def gcc_digest(tools: Path) -> str:
    """Identify gcc by its directory, which is named for its packages, and our edited specs."""
    return json_digest([tools.name, *map(file_digest, sorted(tools.glob(SPECS)))])


def loaded_by_torch(prefix: Path) -> list[Path]:
    """The files of an installed Python environment that `import torch` really loads."""
    names = (prefix / LOADED_FILE).read_bytes().splitlines()
    return [prefix / os.fsdecode(name) for name in names]


def install_bubblewrap(lock: Lock, ctx: Context) -> Path:
    return _install_in_place("sandbox", lock.conda["sandbox"], ctx) / "bin/bwrap"


def install_system_libraries(lock: Lock, ctx: Context) -> Path:
    """glibc and the C++ runtime, without the compilers."""
    listed = lock.conda.get("system", lock.conda["tools"])
    packages = [package for package in listed if SYSTEM_PACKAGES.fullmatch(package.name)]
    return _install_in_place("system", packages, ctx)


def install_cuda(toolkit: LockedToolkit, ctx: Context) -> Path:
    """Assemble a conventional CUDA_HOME, apart from torch's own CUDA files."""

    def install(home: Path) -> None:
        if toolkit.conda:
            conda.install(toolkit.conda, home / ".conda", home / ".conda", ctx)
        if toolkit.pypi:
            parts = _cuda_from_pypi(toolkit.pypi, toolkit.platform, home / ".wheels", ctx)
        else:
            parts = _cuda_from_conda(toolkit, home / ".conda")
        for part in parts:
            part.rename(home / part.name)
        programs = toolkit.native_programs
        if programs:
            for part in _cuda_from_pypi(programs, HOST_PLATFORM, home / ".native", ctx):
                if part.name in ("bin", "nvvm"):
                    remove_tree(home / part.name)
                    part.rename(home / part.name)
        if toolkit.pypi and toolkit.conda:
            stubs = _stubs_in(home / ".conda", toolkit, ctx)
            shutil.copytree(stubs, home / "lib/stubs", dirs_exist_ok=True)
        (home / "lib64").symlink_to("lib")
        for library in home.glob("lib/*.so.*"):
            link = library.with_name(library.name.partition(".so.")[0] + ".so")
            if not link.exists():
                link.symlink_to(library.name)
        for public, real in CUDA_TOOLS.items():
            (home / real).parent.mkdir(exist_ok=True)
            (home / public).rename(home / real)
            _write_wrapper(home / public, str(Path(real).relative_to(Path(public).parent)))

    return ctx.cache.installed("cuda", toolkit_contents(toolkit), install)


def real_tool(home: Path, name: str) -> Path:
    return next(home / real for public, real in CUDA_TOOLS.items() if Path(public).name == name)


def tool_digests(home: Path) -> dict[str, str]:
    digests = {Path(name).name: _digest(home / real) for name, real in CUDA_TOOLS.items()}
    libdevice = map(_digest, sorted(home.glob("nvvm/libdevice/*")))
    return digests | {"cicc": json_digest([digests["cicc"], *libdevice])}


def driver_stub(toolkit: LockedToolkit, ctx: Context) -> Path:
    """A directory whose libcuda.so.1 and the like let a library load where there is no driver."""
    packages = [package for package in toolkit.conda if package.name in STUBS.values()]

    def install(directory: Path) -> None:
        conda.install(packages, directory, directory, ctx)
        for stub in _stubs_in(directory, toolkit, ctx).glob("*.so"):
            shutil.copy(stub, directory / f"{stub.name}.1")

    kind = f"stub{toolkit.platform.suffix}"
    return ctx.cache.installed(kind, [package.sha256 for package in packages], install)


def _digest(tool: Path) -> str:
    """A tool's sha256, remembered: they are large, and one command may build many wheels."""
    return _digest_in_state(tool, file_state(tool))


@lru_cache
def _digest_in_state(tool: Path, state: object) -> str:
    return file_digest(tool)


def _all_of(locked: LockedPython) -> tuple[CondaPackage | PypiPackage, ...]:
    qemu = locked.emulation.qemu if locked.emulation else ()
    return *locked.interpreter, *locked.packages, *qemu


def _cuda_from_pypi(
    packages: Sequence[PypiPackage], platform: Platform, target: Path, ctx: Context
) -> list[Path]:
    pypi.install(packages, Path(sys.executable), platform, ctx, target)
    return list((target / "nvidia/cu13").iterdir())


def _cuda_from_conda(toolkit: LockedToolkit, prefix: Path) -> list[Path]:
    # Once moved, the profile's ../../bin would be the host's /bin, and find the host's gcc.
    profile = prefix / "bin/nvcc.profile"
    write_atomically(profile, re.sub(rb"\$\(TOP\)/\.\./[^:\n]*:", b"", profile.read_bytes()))
    target = prefix / "targets" / toolkit.platform.cuda_target
    return [prefix / "bin", prefix / "nvvm", target / "include", target / "lib"]


def _stubs_in(prefix: Path, toolkit: LockedToolkit, ctx: Context) -> Path:
    """Where the driver's stubs are. They are locked for one platform, and remade for others."""
    stubs = prefix / "targets" / PRIMARY_PLATFORM.cuda_target / "lib/stubs"
    if toolkit.platform != PRIMARY_PLATFORM:
        tools = Installer(ctx, lambda role, host: host).tools(toolkit.toolchain)
        remake_stubs(stubs, tools / "bin" / f"{toolkit.platform.triplet}-gcc")
    return stubs


def _install_in_place(kind: str, packages: Sequence[CondaPackage], ctx: Context) -> Path:
    contents = [package.sha256 for package in packages]
    return ctx.cache.installed(kind, contents, lambda at: conda.install(packages, at, at, ctx))


def _write_wrapper(path: Path, relative_tool: str) -> None:
    """Write a script that hands a call to cuwheels in a build, and otherwise runs the tool."""
    wrapper = '${CUWHEELS_WRAPPER:+"$CUWHEELS_WRAPPER"}'
    write_script(path, f'exec {wrapper} "${{0%/*}}"/{shlex.quote(relative_tool)} "$@"')


def _add_plain_names(prefix: Path, triplet: str) -> None:
    """Add names such as `gcc`, since conda-forge installs only cross-compiler names."""
    for name, compiler in COMPILERS.items():
        _write_wrapper(prefix / "bin" / name, f"{triplet}-{compiler}")
    for name in ("ar", "ranlib"):  # -D keeps dates and owners out of an archive
        write_script(prefix / "bin" / name, f'exec "${{0%/*}}"/{triplet}-{name} -D "$@"')
    if not (prefix / "bin/sh").exists():
        (prefix / "bin/sh").symlink_to("bash")
    for tool in prefix.glob(f"bin/{triplet}-*"):
        plain = tool.with_name(tool.name.removeprefix(f"{triplet}-"))
        if not plain.exists():
            plain.symlink_to(tool.name)


def _drop_implicit_rpath(prefix: Path) -> None:
    """Keep conda-forge's gcc from writing its own prefix into everything that it links."""
    for specs in prefix.glob(SPECS):
        write_atomically(specs, re.sub(rb"-rpath [^}\n]*/lib", b"", specs.read_bytes()))


def _link_against_matching_libstdcxx(prefix: Path, triplet: str) -> None:
    """Keep an older gcc from linking the newest libstdc++, and needing its symbol versions."""
    matching = prefix / triplet / "lib/libstdc++.so"
    for link in prefix.glob(f"lib/gcc/{triplet}/*/libstdc++.so"):
        if matching.exists() and link.resolve().parent == (prefix / "lib").resolve():
            link.unlink()
            link.symlink_to(os.path.relpath(matching, link.parent))


def _add_newer_functions(prefix: Path, triplet: str) -> None:
    """Make `-lstdc++` link our copies of those functions, and the shared library for all others."""
    tool = f"{prefix}/bin/{triplet}-"
    for link in prefix.glob(f"lib/gcc/{triplet}/*/libstdc++.so"):
        directory = link.parent
        gcc = int(directory.name.partition(".")[0])
        needed = {f"{since}.o": code for since, code in NEWER_FUNCTIONS.items() if gcc >= since}
        if not needed:
            continue
        for name, code in needed.items():
            compile_it = [f"{tool}g++", "-O2", "-fPIC", "-xc++", "-c", "-", "-o", name]
            subprocess.run(compile_it, input=code.encode(), cwd=directory, env={}, check=True)
        subprocess.run([f"{tool}ar", "rcsD", "newer.a", *needed], cwd=directory, check=True)
        link.rename(link.with_name("libstdc++.shared"))
        link.write_text("INPUT(newer.a libstdc++.shared)\n")


def _move_shebangs(prefix: Path, inside: Path) -> None:
    old = bytes(prefix / "bin/python")
    new = bytes(inside / "bin/python")
    for script in (prefix / "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            start = file.read(2 * len(old) + 64)
        if start.startswith(b"#!") and old in start:
            write_atomically(script, script.read_bytes().replace(old, new))
            script.chmod(0o755)
