"""Whether a package's libraries will load."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cuwheels.binary.elf import Binary
from cuwheels.binary.symbols import undefined_symbols
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.doctor.loader import Library, Loader
from cuwheels.doctor.packages import CUDA_LIBRARY, TORCH_LIBRARY, Package, concerns_us
from cuwheels.doctor.setting import Setting
from cuwheels.verify.linking import DRIVER_SYMBOLS, by_code
from cuwheels.verify.tags import system_code


def check_loading(
    package: Package, setting: Setting, loader: Loader
) -> tuple[Package, list[Finding]]:
    """Also return the package without the libraries that it will pass over here."""
    fix = setting.build_command(package.name)
    findings = [
        Finding("unresolved", f"{package.name}: {path} is damaged.", "Install it again.")
        for path in package.damaged
    ]
    judged = [b for b in package.libraries if concerns_us(b) or _is_module(b)]
    problems = {b.path: list(_problems(b, package, setting, loader, fix)) for b in judged}
    fine = [binary for binary in judged if not errors_in(problems[binary.path])]
    unused = {b.path for b in judged if b not in fine and any(_stands_in_for(o, b) for o in fine)}
    findings += [problem for path, own in problems.items() if path not in unused for problem in own]
    used = tuple(binary for binary in package.binaries if binary.path not in unused)
    return replace(package, binaries=used), findings


def _is_module(binary: Binary) -> bool:
    return any(name.startswith("PyInit_") for name in binary.exports)


def _stands_in_for(other: Binary, binary: Binary) -> bool:
    """Some packages carry the same library for each CUDA, and load the one that fits."""
    ours, theirs = ({n for n in b.exports if not n.startswith("_")} for b in (binary, other))
    is_alike = len(ours & theirs) > max(2, len(ours) // 2)
    return is_alike and other.has_device_code == binary.has_device_code and not _is_module(binary)


def _problems(
    binary: Binary, package: Package, setting: Setting, loader: Loader, fix: str
) -> Iterator[Finding]:
    where = f"{package.name}: {binary.path}"
    scope = loader.closure(Library(package.root / binary.path, binary), package)
    missing = [name for name, found in scope.items() if not found and name not in DRIVER_SYMBOLS]
    if missing:  # their symbols would only repeat it
        yield _missing(where, missing, setting, fix)
        return
    for name, versions in binary.version_needs.items():
        library = scope.get(name)
        if library and (lacking := sorted(v for v in versions if not library.defines(v))):
            code = "cuda-runtime" if CUDA_LIBRARY.match(name) else system_code(name)
            yield Finding(
                code, f"{where} needs {', '.join(lacking)}, which {library.path} lacks.", fix
            )
            return
    providers = [*(library.binary for library in scope.values() if library), *loader.everywhere]
    drivers = [pattern for name, pattern in DRIVER_SYMBOLS.items() if name in scope]
    undefined = [
        symbol
        for symbol in sorted(binary.imports)
        if not any(symbol in provider.exports for provider in providers)
        and not any(pattern.match(symbol) for pattern in drivers)
    ]
    for code, symbols in by_code(binary, undefined).items():
        message = f"{where}: {undefined_symbols(symbols)}"
        if code == "unresolved" or _any_exports(package, symbols[0]):
            yield Finding(code, f"{message}, unless the package loads it first.", fix, "unknown")
        else:
            yield Finding(code, f"{message}.", fix)


def _any_exports(package: Package, symbol: str) -> bool:
    return any(symbol in binary.exports for binary in package.libraries)


def _missing(where: str, names: list[str], setting: Setting, fix: str) -> Finding:
    torch = setting.torch
    of_torch = [name for name in names if TORCH_LIBRARY.match(name)]
    if of_torch and torch is None:
        message = f"{where} could not be checked without a torch that loads."
        return Finding("torch-abi", message, "Install torch first.", "unknown")
    if of_torch and torch:
        build = f"torch {torch.version}" + ("" if torch.cuda else ", which is not a CUDA build,")
        advice = fix if torch.cuda else "Install a CUDA build of torch: cuwheels matrix"
        return Finding("torch-abi", f"{where} needs {of_torch[0]}, and {build} has none.", advice)
    absent = [name for name in names if not _is_somewhere(name, setting)]
    name = min(absent or names, key=lambda name: not CUDA_LIBRARY.match(name))
    code = "cuda-runtime" if CUDA_LIBRARY.match(name) else "unresolved"
    code = "python-tag" if name.startswith("libpython") else code
    if not absent or (code == "unresolved" and setting.lacks_dependencies):
        message = f"{where} needs {name}, which only loads if the package finds it by itself."
        return Finding(code, message, fix, "unknown")
    has = (
        f" torch has CUDA {torch.cuda}." if code == "cuda-runtime" and torch and torch.cuda else ""
    )
    return Finding(code, f"{where} needs {name}, which this environment lacks.{has}", fix)


def _is_somewhere(name: str, setting: Setting) -> bool:
    roots = (Path(folder) for folder in setting.environment.path if folder.endswith("-packages"))
    return any(any(root.glob(f"{'*/' * depth}{name}")) for root in roots for depth in (1, 2, 3))
