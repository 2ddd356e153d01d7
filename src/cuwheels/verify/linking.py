"""Every library and symbol that a binary needs is there for a user of the stack's torch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from auditwheel.policy import Policy

from cuwheels.binary.elf import Binary, read_file
from cuwheels.binary.symbols import TORCH_SYMBOL, undefined_symbols
from cuwheels.diagnose.findings import Finding
from cuwheels.verify.subject import Subject
from cuwheels.verify.tags import allows, claimed_policy, manylinux_policies

DRIVER_SYMBOLS = {"libcuda.so.1": re.compile("cu[A-Z]"), "libnvidia-ml.so.1": re.compile("nvml")}
SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")
# `import torch` loads this, and the CUDA libraries behind it, into the global scope.
TORCH_GLOBALS = "libtorch_global_deps.so"

_SYMBOL_CODES = {
    "torch-abi": TORCH_SYMBOL,
    "cuda-runtime": r"_*(cuda|cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc|nccl)",
    "python-tag": r"_?Py",
    "libstdcxx": r"_Z[A-Z]*St|__cxa_",
}
_LIBRARY_CODES = {
    "torch-abi": r"lib(c10|torch)",
    "cuda-runtime": r"lib(cu|nv|nccl|npp)",
    "python-tag": r"libpython",
}
_FIXES = {
    "torch-abi": "Build it against this torch",
    "cxx11-abi": "Build it against this torch, which uses the other std::string",
    "cuda-runtime": "Build it with a CUDA toolkit no newer than it needs, of torch's major version",
    "python-tag": "Build it for this Python",
    "libstdcxx": "Link it with the stack's own compiler",
    "unresolved": "Link in what is missing, or declare the package that provides it",
}


class Libraries:
    """The shared libraries of a set of wheels and of the environment that they go into."""

    def __init__(self, subjects: Iterable[Subject], site_packages: Path, python: Path) -> None:
        self._read = {Path(b.path).name: b for subject in subjects for b in subject.libraries}
        self._paths = {path.name: path for path in sorted(site_packages.rglob("*.so*"))}
        self.python = read_file(python)

    def find(self, name: str) -> Binary | None:
        path = self._paths.get(name)
        if name not in self._read and path and (binary := read_file(path)):
            self._read[name] = binary
        return self._read.get(name)

    def closure(self, names: Iterable[str]) -> dict[str, Binary | None]:
        found: dict[str, Binary | None] = {}
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = library = self.find(name)
                pending += library.needed if library else ()
        return found


def check_linking(subject: Subject, libraries: Libraries) -> Iterator[Finding]:
    policy = claimed_policy(subject) or manylinux_policies().lowest
    for binary in subject.libraries:
        missing = [
            name
            for name in binary.needed
            if not (_is_system(name, policy) or name in DRIVER_SYMBOLS or libraries.find(name))
        ]
        for name in missing:
            code = _classify(name, _LIBRARY_CODES)
            message = f"{subject.name}: {binary.path} needs {name}, which users will not have."
            yield Finding(code, message, f"{_FIXES[code]}.")
        if missing:
            continue  # their symbols would only repeat it
        undefined = _unresolved(binary, subject, libraries, policy)
        for code, symbols in by_code(binary, undefined).items():
            message = f"{subject.name}: {binary.path}: {undefined_symbols(symbols)}."
            yield Finding(code, message, f"{_FIXES[code]}.")


def by_code(binary: Binary, undefined: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for symbol in undefined:
        code = _classify(symbol, _SYMBOL_CODES)
        old_string = code == "torch-abi" and "Ss" in symbol and binary.string_abi == "pre-cxx11"
        found["cxx11-abi" if old_string else code].append(symbol)
    return found


def _unresolved(
    binary: Binary, subject: Subject, libraries: Libraries, policy: Policy
) -> list[str]:
    # A library that another in the wheel loads also sees what that one has loaded.
    name = Path(binary.path).name
    loaders = [Path(other.path).name for other in subject.libraries if name in other.needed]
    loaded_first = subject.plan.recipe.wheel.loaded_first if subject.plan else ()
    scope = libraries.closure([*binary.needed, *loaders, *loaded_first, TORCH_GLOBALS])
    providers = [library for library in (*scope.values(), libraries.python) if library]
    drivers = [pattern for driver, pattern in DRIVER_SYMBOLS.items() if driver in scope]
    # Whether the system has these versions is the platform check's question.
    from_system = {
        version
        for library, versions in binary.version_needs.items()
        if _is_system(library, policy)
        for version in versions
    }
    left = {
        symbol
        for symbol, version in binary.imports.items()
        if version not in from_system
        and not any(symbol in provider.exports for provider in providers)
        and not any(pattern.match(symbol) for pattern in drivers)
    }
    for library in sorted(policy.whitelist & scope.keys()) if left else ():
        left -= _system_exports(library, policy)
    return sorted(left)


def _is_system(name: str, policy: Policy) -> bool:
    return name in policy.whitelist or name.startswith("ld-linux")


def _system_exports(name: str, policy: Policy) -> set[str]:
    """What this machine's copy exports, as far as the oldest allowed system does too."""
    library = next(filter(None, (read_file(Path(folder, name)) for folder in SYSTEM_FOLDERS)), None)
    exports = library.exports if library else {}
    return {symbol for symbol, version in exports.items() if allows(policy, version or "")}


def _classify(name: str, patterns: dict[str, str]) -> str:
    return next((code for code, start in patterns.items() if re.match(start, name)), "unresolved")
