"""Whether a package's libraries will load."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cuwheels.binary.elf import Binary
from cuwheels.binary.loader import Failure, Library, Loader
from cuwheels.binary.symbols import CUDA_LIBRARY, TORCH_LIBRARY
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.doctor.packages import Package, concerns_us
from cuwheels.doctor.setting import Setting
from cuwheels.verify.linking import binding_findings, library_code, load_all, place_of


def check_loading(
    package: Package, setting: Setting, loader: Loader
) -> tuple[Package, list[Finding]]:
    """Also return the package without the libraries that it will pass over here."""
    findings = [
        Finding("unresolved", f"{package.name}: {path} is damaged.", "Install it again.")
        for path in package.damaged
    ]
    judged = [b for b in package.libraries if concerns_us(b) or _is_module(b)]
    problems = {
        library.binary.path: list(_problems(library, failures, package, setting))
        for library, failures in load_all(package.installed, loader).items()
        if library.binary in judged
    }
    fine = [binary for binary in judged if not errors_in(problems.get(binary.path, []))]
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
    library: Library, failures: list[Failure], package: Package, setting: Setting
) -> Iterator[Finding]:
    """No recipe says what this package loads first, so what that could mend is unknown."""
    fix = setting.build_command(package.name)
    if missing := [name for each in failures if each.kind == "library" for name in each.names]:
        yield _missing(f"{package.name}: {library.binary.path}", missing, package, setting)
        return
    for failure in failures:
        where = f"{package.name}: {place_of(library, failure)}"
        is_own = all(_any_exports(package, name) for name in failure.names)
        for finding in binding_findings(where, failure, fix):
            if failure.kind == "symbol" and (is_own or finding.code == "unresolved"):
                message = f"{finding.message.rstrip('.')}, unless the package loads it first."
                finding = replace(finding, message=message, severity="unknown")
            yield finding


def _any_exports(package: Package, symbol: str) -> bool:
    return any(symbol in binary.exports for binary in package.libraries)


def _missing(where: str, names: list[str], package: Package, setting: Setting) -> Finding:
    torch, fix = setting.torch, setting.build_command(package.name)
    own = {path.name for path in package.installed}
    of_torch = [name for name in names if TORCH_LIBRARY.match(name) and name not in own]
    if of_torch and torch is None:
        message = f"{where} could not be checked without a torch that loads."
        return Finding("torch-abi", message, "Install torch first.", "unknown")
    if of_torch and torch:
        build = f"torch {torch.version}" + ("" if torch.cuda else ", which is not a CUDA build,")
        advice = fix if torch.cuda else "Install a CUDA build of torch: cuwheels matrix"
        return Finding("torch-abi", f"{where} needs {of_torch[0]}, and {build} has none.", advice)
    absent = [name for name in names if name not in own and not _is_somewhere(name, setting)]
    name = min(absent or names, key=lambda name: not CUDA_LIBRARY.match(name))
    code = library_code(name)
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
