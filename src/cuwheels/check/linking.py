"""Every library of a package loads, as the dynamic loader would find and bind it."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from cuwheels.check.distribution import Distribution
from cuwheels.check.loader import Library, LoadFailure
from cuwheels.check.tags import system_code
from cuwheels.check.target_env import TargetEnv
from cuwheels.model.findings import Code, Finding
from cuwheels.model.nvidia import name_patterns
from cuwheels.wheel.symbols import (
    CUDA_LIBRARY,
    STABLE_TORCH_PREFIXES,
    TORCH_LIBRARY,
    TORCH_SYMBOL,
    undefined_symbols,
)

_SYMBOL_CODES = {
    Code.TORCH_ABI: TORCH_SYMBOL.pattern,
    Code.CUDA_RUNTIME: name_patterns()["symbol"],
    Code.PYTHON_TAG: r"_?Py",
    Code.LIBSTDCXX: r"_Z[A-Z]*St|__cxa_",
}
LIBRARY_CODES = {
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
    for library, failures in load_failures(dist, env).items():
        yield from _strict_findings(library, failures, dist, env)


def load_failures(dist: Distribution, env: TargetEnv) -> dict[Library, list[LoadFailure]]:
    """Load each library. One that fails alone still counts as loading if another one loads it."""
    loader = env.loader_for(dist)
    names = dist.plan.recipe.wheel.loaded_first if dist.plan else ()
    paths = (env.libraries[name] for glob in names for name in fnmatch.filter(env.libraries, glob))
    loaded_first = list(filter(None, map(loader.at, paths)))
    libraries = filter(None, map(loader.at, dist.placed_in(env.site_packages)))
    loads = {library: loader.load(library, loaded_first) for library in libraries}
    reached = {each for load in loads.values() if not load.failures for each in load.libraries}
    return {library: [] if library in reached else load.failures for library, load in loads.items()}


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
        where = place_of(dist, library, failure)
        if failure.kind != "library":
            yield from binding_findings(where, failure)
            continue
        for name in failure.names:
            code = classify(name, LIBRARY_CODES)
            if name not in env.libraries:
                message = f"{where} needs {name}, which users will not have."
                yield Finding(code, message, _FIXES[code])
                continue
            place = os.path.relpath(env.libraries[name].parent, env.site_packages.parent)
            message = f"{where} needs {name}, but the loader does not look for it in {place}."
            # Only a recipe can say that the package does not load it first.
            yield Finding(code, message, _OUT_OF_REACH, "error" if dist.plan else "unknown")


def binding_findings(where: str, failure: LoadFailure) -> Iterator[Finding]:
    """The findings for versions or symbols that are missing."""
    provider = failure.provider
    if provider:
        name = provider.path.name
        is_system = re.match(r"(ld-|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)[.-])", name)
        if is_system:
            code = system_code(name)
        else:
            code = classify(name, LIBRARY_CODES)
        message = f"{where} needs {', '.join(failure.names)}, which {provider.path} lacks."
        yield Finding(code, message, _FIXES[code])
        return
    by_code = defaultdict(list)
    for symbol in failure.names:
        code = classify(symbol, _SYMBOL_CODES)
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


def place_of(dist: Distribution, library: Library, failure: LoadFailure) -> str:
    place = f"{dist.name}: {library.binary.path}"
    other = failure.needed_by
    if other is library:
        return place
    return f"{place}, through {other.path.name},"


def classify(name: str, patterns: dict[Code, str]) -> Code:
    matching = (code for code, start in patterns.items() if re.match(start, name))
    return next(matching, Code.UNRESOLVED)
