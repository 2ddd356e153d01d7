"""Why the libraries of anyone's package do not load in a user's environment."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name

from cuwheels.check.distribution import Distribution, uses_torch_or_cuda
from cuwheels.check.linking import (
    LIBRARY_CODES,
    binding_findings,
    classify,
    load_failures,
    place_of,
)
from cuwheels.check.loader import Library, LoadFailure, library_at
from cuwheels.check.logs.explain import explain_log
from cuwheels.check.nvidia_advice import NvidiaAdvisor
from cuwheels.check.remedies import cuda_torch
from cuwheels.check.requirements import unmet_requirements
from cuwheels.check.user_target import UserTarget
from cuwheels.model.findings import Code, Finding, errors_in
from cuwheels.model.nvidia import component_of_library, component_of_symbol
from cuwheels.model.packages import package_named
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.symbols import (
    CUDA_LIBRARY,
    TORCH_LIBRARY,
)


def diagnose_linking(dist: Distribution, env: UserTarget) -> Iterator[Finding]:
    """The check for anyone's package, which may load its libraries in ways that we cannot see."""
    for path in dist.damaged:
        yield Finding(Code.UNRESOLVED, f"{dist.name}: {path} is damaged.", "Install it again.")
    unused = unused_alternatives(dist, env)
    used = {path: found for path, found in _diagnoses(dist, env).items() if path not in unused}
    yield from _one_for_each_cause(used)


@lru_cache(maxsize=1)  # three checks of a package ask for it
def _diagnoses(dist: Distribution, env: UserTarget) -> dict[str, list[Finding]]:
    return {
        library.binary.path: list(_diagnosis(library, failures, dist, env))
        for library, failures in load_failures(dist, env).items()
        if uses_torch_or_cuda(library.binary) or _is_module(library.binary)
    }


def unused_alternatives(dist: Distribution, env: UserTarget) -> set[str]:
    """Find the libraries that a package skips, when it has one for each CUDA or FFmpeg."""
    problems = _diagnoses(dist, env)
    judged = [binary for binary in dist.libraries if binary.path in problems]
    fine = [binary for binary in judged if not errors_in(problems[binary.path])]
    broken = [binary for binary in judged if errors_in(problems[binary.path])]
    return {binary.path for binary in broken if any(_replaces(other, binary) for other in fine)}


def _diagnosis(
    library: Library, failures: list[LoadFailure], dist: Distribution, env: UserTarget
) -> Iterator[Finding]:
    """Judge a package with no recipe. A failure that it could avoid by preloading is unknown."""
    missing = [name for each in failures if each.kind == "library" for name in each.names]
    if missing:
        found = _missing(f"{dist.name}: {library.binary.path}", missing, dist, env)
        yield from errors_in(found) or _despite_preloading(library, missing, dist, env) or found
    else:
        yield from _unbound(library, failures, dist, env)


def _despite_preloading(
    library: Library, names: list[str], dist: Distribution, env: UserTarget
) -> list[Finding]:
    """The errors that remain if the package does load these libraries first."""
    loader = env.loader_for(dist)
    paths = filter(None, (_find(name, dist, env) for name in names))
    failures = loader.load(library, list(filter(None, map(loader.at, paths)))).failures
    binding = [each for each in failures if each.kind != "library"]
    return errors_in(_unbound(library, binding, dist, env))


def _unbound(
    library: Library, failures: list[LoadFailure], dist: Distribution, env: UserTarget
) -> Iterator[Finding]:
    for failure in _apart_from_unlinked(failures, env):
        is_preloadable = all(_is_in_unlinked(name, failure, env) for name in failure.names)
        is_in_package = all(
            any(name in b.exports for b in dist.libraries) for name in failure.names
        )
        for finding in binding_findings(place_of(dist, library, failure), failure):
            may_bind = is_in_package or is_preloadable or finding.code == Code.UNRESOLVED
            if failure.kind == "symbol" and may_bind:
                message = f"{finding.message.rstrip('.')}, unless the package loads it first."
                fix = f"Import it to find out. If that fails: {env.fix_for(dist)}"
                yield Finding(finding.code, message, fix, "unknown")
            else:
                yield _with_advice(finding, failure, dist, env)


def _apart_from_unlinked(failures: list[LoadFailure], env: UserTarget) -> Iterator[LoadFailure]:
    """Split each failure in two: the symbols that preloading could supply, and the rest."""
    for failure in failures:
        unlinked = [name for name in failure.names if _is_in_unlinked(name, failure, env)]
        rest = [name for name in failure.names if name not in unlinked]
        for names in filter(None, [rest, unlinked]):
            yield replace(failure, names=names)


def _is_in_unlinked(symbol: str, failure: LoadFailure, env: UserTarget) -> bool:
    """Whether the symbol is in a library of NVIDIA's that is here, but that was not linked."""
    component = component_of_symbol(symbol)
    if not component or component in map(component_of_library, failure.needed_by.binary.needed):
        return False
    libraries = _nvidia_libraries(tuple(component.libraries), env)
    return any(library.binary.defines(symbol, None) for library in libraries)


@lru_cache(maxsize=4)  # it is asked for each symbol
def _nvidia_libraries(stems: tuple[str, ...], env: UserTarget) -> list[Library]:
    patterns = [f"nvidia/*/lib/{stem}.so.*" for stem in stems]
    paths = [path for root in env.user.path for each in patterns for path in Path(root).glob(each)]
    return list(filter(None, map(library_at, paths)))


def _missing(where: str, names: list[str], dist: Distribution, env: UserTarget) -> list[Finding]:
    torch = env.torch
    shipped = {Path(binary.path).name for binary in dist.libraries}
    of_torch = [name for name in names if TORCH_LIBRARY.match(name) and name not in shipped]
    if of_torch and torch is None:
        message = f"{where} could not be checked without a torch that loads."
        return [Finding(Code.NOT_CHECKED, message, "Install torch first.", "unknown")]
    if of_torch and torch:
        if torch.cuda:
            message = f"{where} needs {of_torch[0]}, and torch {torch.version} has none."
            return [Finding(Code.TORCH_ABI, message, env.fix_for(dist))]
        build = f"torch {torch.version}, which is not a CUDA build,"
        message = f"{where} needs {of_torch[0]}, and {build} has none."
        return [Finding(Code.TORCH_ABI, message, cuda_torch(env.setup))]
    absent = [name for name in names if not _find(name, dist, env)]
    if absent:
        return [_absent(where, name, dist, env) for name in absent]
    name = min(names, key=lambda name: not CUDA_LIBRARY.match(name))
    return [_maybe_found(where, name, dist, env)]


def _maybe_found(where: str, name: str, dist: Distribution, env: UserTarget) -> Finding:
    message = f"{where} needs {name}, which only loads if the package finds it by itself."
    fix = "Check it once it is installed, with its dependencies."
    if dist.is_installed:
        fix = "If it fails to import, add that library's directory to LD_LIBRARY_PATH."
    return Finding(Code.NOT_CHECKED, message, fix, "unknown")


def _absent(where: str, name: str, dist: Distribution, env: UserTarget) -> Finding:
    code = classify(name, LIBRARY_CODES)
    if name.startswith(tuple(package_named(dist.name).optional)):
        message = f"{where} needs {name}, which is not installed. The package works without it."
        return Finding(code, message, "Install that library if you use this part.", "warning")
    if _may_come_with_dependencies(name, dist, env):
        return _maybe_found(where, name, dist, env)
    message = f"{where} needs {name}, which this environment lacks."
    component = component_of_library(name)
    if component:
        advice = _advisor(dist, env).missing_library(component, name)
        return Finding(code, f"{message} {advice.cause}", advice.fix)
    if code == Code.UNRESOLVED:
        return Finding(code, message, _system_library_fix(name))
    if code == Code.CUDA_RUNTIME and env.torch and env.torch.cuda:
        message += f" torch has CUDA {env.torch.cuda}."
    return Finding(code, message, env.fix_for(dist))


def _may_come_with_dependencies(library: str, dist: Distribution, env: UserTarget) -> bool:
    if dist.is_installed:
        return False
    awaited = {canonicalize_name(each.name) for each, _ in unmet_requirements(dist, env)}
    component = component_of_library(library)
    if component:
        return any(each.name in awaited for each in component.packages_with(library).values())
    return bool(awaited) and classify(library, LIBRARY_CODES) == Code.UNRESOLVED


def _system_library_fix(name: str) -> str:
    """What `explain` would say of the loader's message, so that the two agree."""
    message = f"OSError: {name}: cannot open shared object file"
    for each in explain_log(io.BytesIO(message.encode()), may_build=False):
        if each.is_known:
            return each.finding.fix
    stem = name.partition(".so")[0]
    return f"Install the package that has {stem}, or add its directory to LD_LIBRARY_PATH."


def _advisor(dist: Distribution, env: UserTarget) -> NvidiaAdvisor:
    return NvidiaAdvisor(env.setup, dist.name, env.fix_for(dist))


def _with_advice(
    finding: Finding, failure: LoadFailure, dist: Distribution, env: UserTarget
) -> Finding:
    if finding.code == Code.CUDA_RUNTIME:
        for symbol in failure.names:
            component = component_of_symbol(symbol)
            if component:
                advice = _advisor(dist, env).missing_symbol(component, symbol)
                return replace(finding, message=f"{finding.message} {advice.cause}", fix=advice.fix)
    return replace(finding, fix=env.fix_for(dist))


def _one_for_each_cause(problems: dict[str, list[Finding]]) -> Iterator[Finding]:
    """Findings with one code and one fix have one cause, whichever libraries they are in."""
    causes: dict[tuple[Code, str, str], dict[str, Finding]] = defaultdict(dict)
    for path, findings in problems.items():
        for finding in findings:
            causes[finding.code, finding.severity, finding.fix].setdefault(path, finding)
    for by_path in causes.values():
        first = next(iter(by_path.values()))
        if len(by_path) == 1:
            yield first
        else:
            count = f"{len(by_path)} of its libraries are affected."
            yield replace(first, message=f"{first.message} {count}")


def _find(name: str, dist: Distribution, env: UserTarget) -> Path | None:
    """A library that the package could load by hand: its own, or another package's."""
    for path in [*dist.placed_in(env.site_packages), *env.added_libraries]:
        if path.name == name:
            return path
    roots = (Path(directory) for directory in env.user.path if directory.endswith("-packages"))
    patterns = [f"{'*/' * depth}{name}" for depth in (1, 2, 3)]
    return next((path for root in roots for each in patterns for path in root.glob(each)), None)


def _is_module(binary: Binary) -> bool:
    return any(name.startswith("PyInit_") for name in binary.exports)


def _replaces(other: Binary, binary: Binary) -> bool:
    if _differ_only_in_versions(other, binary):
        return True
    ours, theirs = ({n for n in b.exports if not n.startswith("_")} for b in (binary, other))
    is_alike = len(ours & theirs) > max(2, len(ours) // 2)
    return is_alike and other.has_device_code == binary.has_device_code and not _is_module(binary)


def _differ_only_in_versions(one: Binary, other: Binary) -> bool:
    """Whether they are one library, built against two versions of what it needs."""
    names = [" ".join([binary.path, *sorted(binary.needed)]) for binary in (one, other)]
    is_alike = re.sub(r"\d+", "", names[0]) == re.sub(r"\d+", "", names[1])
    return is_alike and set(one.needed) != set(other.needed)
