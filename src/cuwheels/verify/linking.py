"""Every library of a package loads, as the dynamic loader would find and bind it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cuwheels.binary.elf import Binary
from cuwheels.binary.loader import Failure, Library, Loader
from cuwheels.binary.symbols import CUDA_LIBRARY, TORCH_LIBRARY, TORCH_SYMBOL, undefined_symbols
from cuwheels.diagnose.findings import Finding
from cuwheels.verify.subject import Subject
from cuwheels.verify.tags import system_code

_SYMBOL_CODES = {
    "torch-abi": TORCH_SYMBOL,
    "cuda-runtime": r"_*(cuda|cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc|nccl)",
    "python-tag": r"_?Py",
    "libstdcxx": r"_Z[A-Z]*St|__cxa_",
}
_LIBRARY_CODES = {
    "torch-abi": TORCH_LIBRARY.pattern,
    "cuda-runtime": CUDA_LIBRARY.pattern,
    "python-tag": r"libpython",
}
_FIXES = {
    "torch-abi": "Build it against this torch.",
    "cxx11-abi": "Build it against this torch, which uses the other std::string.",
    "cuda-runtime": "Build it with a CUDA toolkit no newer than it needs, of torch's major.",
    "python-tag": "Build it for this Python.",
    "libstdcxx": "Link it with the stack's own compiler.",
    "glibc": "Link it with the stack's own compiler and sysroot.",
    "unresolved": "Link in what is missing, or declare the package that provides it.",
}
_OUT_OF_REACH = (
    "Give it an RPATH under $ORIGIN. If the package loads that library first, name it in the "
    "recipe's wheel.loaded-first."
)


def installed_files(binaries: Iterable[Binary], site_packages: Path) -> dict[Path, Binary]:
    """Each library or program, by the path that an installer gives it."""
    return {_installed_path(b.path, site_packages): b for b in binaries if b.machine != "EM_CUDA"}


def load_all(
    paths: Iterable[Path], loader: Loader, first: Sequence[Library] = ()
) -> dict[Library, list[Failure]]:
    """One that fails alone still counts as loading if another of them loads it."""
    loads = {each: loader.load(each, first) for each in filter(None, map(loader.at, paths))}
    reached = {each for load in loads.values() if not load.failures for each in load.libraries}
    return {each: [] if each in reached else load.failures for each, load in loads.items()}


def check_linking(
    subject: Subject, loader: Loader, site_packages: Path, everything: Sequence[Path]
) -> Iterator[Finding]:
    """`everything` is every library of the environment, those of the wheels included."""
    by_name = {path.name: path for path in everything}
    names = subject.plan.recipe.wheel.loaded_first if subject.plan else ()
    first = list(filter(None, (loader.at(by_name[name]) for name in names if name in by_name)))
    paths = installed_files(subject.binaries, site_packages)
    for library, failures in load_all(paths, loader, first).items():
        for failure in failures:
            where = f"{subject.name}: {place_of(library, failure)}"
            if failure.kind != "library":
                yield from binding_findings(where, failure)
                continue
            for name in failure.names:
                code = library_code(name)
                if name not in by_name:
                    message = f"{where} needs {name}, which users will not have."
                    yield Finding(code, message, _FIXES[code])
                    continue
                folder = os.path.relpath(by_name[name].parent, site_packages.parent)
                message = f"{where} needs {name}, but the loader does not look for it in {folder}."
                # Only a recipe can say that the package does not load it first.
                yield Finding(code, message, _OUT_OF_REACH, "error" if subject.plan else "unknown")


def check_torch_abi(subject: Subject) -> Iterator[Finding]:
    """Such a wheel accepts other torches, whose C++ symbols differ. Only the C interface stays."""
    abi = subject.plan.recipe.wheel.torch_abi if subject.plan else "exact"
    fix = 'Set wheel.torch-abi = "exact" in the recipe.'
    own = {name for binary in subject.libraries for name in binary.exports}
    for binary in subject.libraries:
        where = f"{subject.name}: {binary.path}"
        used = sorted(name for name in binary.imports.keys() - own if re.match(TORCH_SYMBOL, name))
        unstable = [name for name in used if not name.startswith(("aoti_torch_", "torch_"))]
        if abi == "stable" and unstable:
            named = undefined_symbols(unstable).removeprefix("undefined symbol ")
            yield Finding("torch-abi", f"{where} uses {named}, outside torch's stable ABI.", fix)
        elif abi == "none" and (used or any(map(TORCH_LIBRARY.match, binary.needed))):
            yield Finding(
                "torch-abi", f"{where} links torch, but the recipe says it does not.", fix
            )


def place_of(library: Library, failure: Failure) -> str:
    own, other = library.binary.path, failure.needed_by
    return own if other is library else f"{own}, through {other.path.name},"


def binding_findings(where: str, failure: Failure, fix: str | None = None) -> Iterator[Finding]:
    """For versions or symbols that are missing."""
    if provider := failure.provider:
        name = provider.path.name
        is_system = re.match(r"(ld-|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)[.-])", name)
        code = system_code(name) if is_system else library_code(name)
        message = f"{where} needs {', '.join(failure.names)}, which {provider.path} lacks."
        yield Finding(code, message, fix or _FIXES[code])
        return
    by_code = defaultdict(list)
    for symbol in failure.names:
        code = _classify(symbol, _SYMBOL_CODES)
        is_old = "Ss" in symbol and failure.needed_by.binary.string_abi == "pre-cxx11"
        by_code["cxx11-abi" if code == "torch-abi" and is_old else code].append(symbol)
    for code, symbols in by_code.items():
        message = f"{where.rstrip(',')}: {undefined_symbols(symbols)}"
        if code == "unresolved" and failure.unseen:
            message += f", unless {' or '.join(failure.unseen)} has it, which is not locked."
            yield Finding(code, message, "Load it on a system that has that library.", "unknown")
        else:
            yield Finding(code, f"{message}.", fix or _FIXES[code])


def library_code(name: str) -> str:
    return _classify(name, _LIBRARY_CODES)


def _installed_path(name: str, site_packages: Path) -> Path:
    if not (match := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", name)):
        return site_packages / name
    prefix = site_packages.parents[2] if len(site_packages.parents) > 2 else site_packages
    return {"scripts": prefix / "bin", "data": prefix}.get(match[1], site_packages) / match[2]


def _classify(name: str, patterns: dict[str, str]) -> str:
    return next((code for code, start in patterns.items() if re.match(start, name)), "unresolved")
