"""Every library of a package loads, as the dynamic loader would find and bind it."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from cuwheels.check.distribution import Distribution, uses_torch_or_cuda
from cuwheels.check.loader import Library, LoadFailure
from cuwheels.check.requirements import unmet_requirements
from cuwheels.check.tags import system_code
from cuwheels.check.target_env import TargetEnv
from cuwheels.check.user_target import UserTarget
from cuwheels.model.findings import Code, Finding, errors_in
from cuwheels.model.packages import package_named
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.symbols import (
    CUDA_LIBRARY,
    STABLE_TORCH_PREFIXES,
    TORCH_LIBRARY,
    TORCH_SYMBOL,
    undefined_symbols,
)

_SYMBOL_CODES = {
    Code.TORCH_ABI: TORCH_SYMBOL.pattern,
    Code.CUDA_RUNTIME: r"_*(cuda|cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc|nccl)",
    Code.PYTHON_TAG: r"_?Py",
    Code.LIBSTDCXX: r"_Z[A-Z]*St|__cxa_",
}
_LIBRARY_CODES = {
    Code.TORCH_ABI: TORCH_LIBRARY.pattern,
    Code.CUDA_RUNTIME: CUDA_LIBRARY.pattern,
    Code.PYTHON_TAG: r"libpython",
}
_FIXES = {
    Code.TORCH_ABI: "Build it against this torch.",
    Code.CXX11_ABI: "Build it against this torch, which uses the other std::string.",
    Code.CUDA_RUNTIME: "Build it with a CUDA toolkit no newer than it needs, of torch's major.",
    Code.PYTHON_TAG: "Build it for this Python.",
    Code.LIBSTDCXX: "Link it with the stack's own compiler.",
    Code.GLIBC: "Link it with the stack's own compiler and sysroot.",
    Code.UNRESOLVED: "Link in what is missing, or declare the package that provides it.",
}
_OUT_OF_REACH = (
    "Give it an RPATH under $ORIGIN. If the package loads that library first, name it in the "
    "recipe's wheel.loaded-first."
)


def check_linking(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    """The strict check: every library has to load."""
    for library, failures in _load_failures(dist, env).items():
        yield from _strict_findings(library, failures, dist, env)


def diagnose_linking(dist: Distribution, env: UserTarget) -> Iterator[Finding]:
    """The check for anyone's package, which may load its libraries in ways that we cannot see."""
    for path in dist.damaged:
        yield Finding(Code.UNRESOLVED, f"{dist.name}: {path} is damaged.", "Install it again.")
    unused = unused_alternatives(dist, env)
    for path, problems in _diagnoses(dist, env).items():
        if path not in unused:
            yield from problems


def _load_failures(dist: Distribution, env: TargetEnv) -> dict[Library, list[LoadFailure]]:
    """Load each library. One that fails alone still counts as loading if another one loads it."""
    loader = env.loader_for(dist)
    names = dist.plan.recipe.wheel.loaded_first if dist.plan else ()
    paths = (env.libraries[name] for glob in names for name in fnmatch.filter(env.libraries, glob))
    loaded_first = list(filter(None, map(loader.at, paths)))
    libraries = filter(None, map(loader.at, dist.placed_in(env.site_packages)))
    loads = {library: loader.load(library, loaded_first) for library in libraries}
    reached = {each for load in loads.values() if not load.failures for each in load.libraries}
    return {library: [] if library in reached else load.failures for library, load in loads.items()}


@lru_cache(maxsize=1)  # three checks of a package ask for it
def _diagnoses(dist: Distribution, env: UserTarget) -> dict[str, list[Finding]]:
    return {
        library.binary.path: list(_diagnosis(library, failures, dist, env))
        for library, failures in _load_failures(dist, env).items()
        if uses_torch_or_cuda(library.binary) or _is_module(library.binary)
    }


def unused_alternatives(dist: Distribution, env: UserTarget) -> set[str]:
    """Find the libraries that a package skips, when it has one for each CUDA."""
    problems = _diagnoses(dist, env)
    judged = [binary for binary in dist.libraries if binary.path in problems]
    fine = [binary for binary in judged if not errors_in(problems[binary.path])]
    broken = [binary for binary in judged if errors_in(problems[binary.path])]
    return {binary.path for binary in broken if any(_replaces(other, binary) for other in fine)}


def check_torch_abi(dist: Distribution, env: TargetEnv) -> Iterator[Finding]:
    """Check that a wheel which accepts other torches uses only the stable C interface."""
    abi = dist.plan.recipe.wheel.torch_abi if dist.plan else "exact"
    fix = 'Set wheel.torch-abi = "exact" in the recipe.'
    symbols = dist.torch_symbols
    for binary in dist.libraries:
        where = f"{dist.name}: {binary.path}"
        used = symbols[binary.path]
        unstable = [name for name in used if not name.startswith(STABLE_TORCH_PREFIXES)]
        if abi == "stable" and unstable:
            named = undefined_symbols(unstable).removeprefix("undefined symbol ")
            yield Finding(Code.TORCH_ABI, f"{where} uses {named}, outside torch's stable ABI.", fix)
        elif abi == "none" and (used or any(map(TORCH_LIBRARY.match, binary.needed))):
            message = f"{where} links torch, but the recipe says it does not."
            yield Finding(Code.TORCH_ABI, message, fix)


def _strict_findings(
    library: Library, failures: list[LoadFailure], dist: Distribution, env: TargetEnv
) -> Iterator[Finding]:
    for failure in failures:
        where = _place_of(dist, library, failure)
        if failure.kind != "library":
            yield from _binding_findings(where, failure)
            continue
        for name in failure.names:
            code = _classify(name, _LIBRARY_CODES)
            if name not in env.libraries:
                message = f"{where} needs {name}, which users will not have."
                yield Finding(code, message, _FIXES[code])
                continue
            place = os.path.relpath(env.libraries[name].parent, env.site_packages.parent)
            message = f"{where} needs {name}, but the loader does not look for it in {place}."
            # Only a recipe can say that the package does not load it first.
            yield Finding(code, message, _OUT_OF_REACH, "error" if dist.plan else "unknown")


def _diagnosis(
    library: Library, failures: list[LoadFailure], dist: Distribution, env: UserTarget
) -> Iterator[Finding]:
    """Judge a package with no recipe. A failure that it could avoid by preloading is unknown."""
    missing = [name for each in failures if each.kind == "library" for name in each.names]
    if missing:
        yield _missing(f"{dist.name}: {library.binary.path}", missing, dist, env)
        return
    for failure in failures:
        is_in_package = all(
            any(name in b.exports for b in dist.libraries) for name in failure.names
        )
        for finding in _binding_findings(_place_of(dist, library, failure), failure):
            finding = replace(finding, fix=env.fix_for(dist))
            if failure.kind == "symbol" and (is_in_package or finding.code == Code.UNRESOLVED):
                message = f"{finding.message.rstrip('.')}, unless the package loads it first."
                finding = replace(finding, message=message, severity="unknown")
            yield finding


def _missing(where: str, names: list[str], dist: Distribution, env: UserTarget) -> Finding:
    torch = env.torch
    fix = env.fix_for(dist)
    shipped = {Path(binary.path).name for binary in dist.libraries}
    of_torch = [name for name in names if TORCH_LIBRARY.match(name) and name not in shipped]
    if of_torch and torch is None:
        message = f"{where} could not be checked without a torch that loads."
        return Finding(Code.TORCH_ABI, message, "Install torch first.", "unknown")
    if of_torch and torch:
        if torch.cuda:
            message = f"{where} needs {of_torch[0]}, and torch {torch.version} has none."
            return Finding(Code.TORCH_ABI, message, fix)
        build = f"torch {torch.version}, which is not a CUDA build,"
        message = f"{where} needs {of_torch[0]}, and {build} has none."
        return Finding(Code.TORCH_ABI, message, "Install a CUDA build of torch: cuwheels matrix")
    absent = [name for name in names if name not in shipped and not _is_somewhere(name, env)]
    name = min(absent or names, key=lambda name: not CUDA_LIBRARY.match(name))
    code = _classify(name, _LIBRARY_CODES)
    optional = tuple(package_named(dist.name).optional)
    if absent and all(each.startswith(optional) for each in absent):
        message = f"{where} needs {name}, which is not installed. The package works without it."
        return Finding(code, message, "Install that library if you use this part.", "warning")
    # A wheel's dependencies may bring libraries that are not here yet.
    awaits_dependencies = not dist.is_installed and any(unmet_requirements(dist, env))
    if not absent or (code == Code.UNRESOLVED and awaits_dependencies):
        message = f"{where} needs {name}, which only loads if the package finds it by itself."
        return Finding(code, message, fix, "unknown")
    message = f"{where} needs {name}, which this environment lacks."
    if code == Code.CUDA_RUNTIME and torch and torch.cuda:
        message += f" torch has CUDA {torch.cuda}."
    return Finding(code, message, fix)


def _is_somewhere(name: str, env: UserTarget) -> bool:
    roots = (Path(directory) for directory in env.user.path if directory.endswith("-packages"))
    return any(any(root.glob(f"{'*/' * depth}{name}")) for root in roots for depth in (1, 2, 3))


def _binding_findings(where: str, failure: LoadFailure) -> Iterator[Finding]:
    """The findings for versions or symbols that are missing."""
    provider = failure.provider
    if provider:
        name = provider.path.name
        is_system = re.match(r"(ld-|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)[.-])", name)
        if is_system:
            code = system_code(name)
        else:
            code = _classify(name, _LIBRARY_CODES)
        message = f"{where} needs {', '.join(failure.names)}, which {provider.path} lacks."
        yield Finding(code, message, _FIXES[code])
        return
    by_code = defaultdict(list)
    for symbol in failure.names:
        code = _classify(symbol, _SYMBOL_CODES)
        is_old = "Ss" in symbol and failure.needed_by.binary.string_abi == "pre-cxx11"
        if code == Code.TORCH_ABI and is_old:
            code = Code.CXX11_ABI
        by_code[code].append(symbol)
    for code, symbols in by_code.items():
        message = f"{where.rstrip(',')}: {undefined_symbols(symbols)}"
        if code == Code.UNRESOLVED and failure.unseen:
            message += f", unless {' or '.join(failure.unseen)} has it, which is not locked."
            yield Finding(code, message, "Load it on a system that has that library.", "unknown")
        else:
            yield Finding(code, f"{message}.", _FIXES[code])


def _place_of(dist: Distribution, library: Library, failure: LoadFailure) -> str:
    place = f"{dist.name}: {library.binary.path}"
    other = failure.needed_by
    if other is library:
        return place
    return f"{place}, through {other.path.name},"


def _classify(name: str, patterns: dict[Code, str]) -> Code:
    matching = (code for code, start in patterns.items() if re.match(start, name))
    return next(matching, Code.UNRESOLVED)


def _is_module(binary: Binary) -> bool:
    return any(name.startswith("PyInit_") for name in binary.exports)


def _replaces(other: Binary, binary: Binary) -> bool:
    ours, theirs = ({n for n in b.exports if not n.startswith("_")} for b in (binary, other))
    is_alike = len(ours & theirs) > max(2, len(ours) // 2)
    return is_alike and other.has_device_code == binary.has_device_code and not _is_module(binary)
