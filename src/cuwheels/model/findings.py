"""What checks find, and the report that collects it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from cuwheels.errors import CheckFailed

Severity = Literal["error", "warning", "unknown"]


class Code(StrEnum):
    """The kinds of finding. Programs match on these values, so they never change."""

    ARCH_LIST = "arch-list"
    BUILD_REQUIREMENT = "build-requirement"
    COMPILER_CRASH = "compiler-crash"
    CONTENTS = "contents"
    CPU_FEATURES = "cpu-features"
    CPU_ONLY = "cpu-only"
    CUDA_MISMATCH = "cuda-mismatch"
    CUDA_RUNTIME = "cuda-runtime"
    CXX_STANDARD = "cxx-standard"
    CXX11_ABI = "cxx11-abi"
    DAMAGED = "damaged"
    DISK_FULL = "disk-full"
    DOWNLOAD = "download"
    DRIVER_MISMATCH = "driver-mismatch"
    DRIVER_TOO_OLD = "driver-too-old"
    EMPTY_KERNEL = "empty-kernel"
    FILE_SYSTEM = "file-system"
    GLIBC = "glibc"
    GPU_CHECK = "gpu-check"
    GPU_MEMORY = "gpu-memory"
    GPU_UNSUPPORTED = "gpu-unsupported"
    HOST_COMPILER = "host-compiler"
    IMPORT = "import"
    KERNEL_INPUT = "kernel-input"
    LIBSTDCXX = "libstdcxx"
    METADATA = "metadata"
    MISCOMPILE = "miscompile"
    MISSING_EXTENSION = "missing-extension"
    MISSING_MODULE = "missing-module"
    MISSING_SOURCE = "missing-source"
    NO_COMPILER = "no-compiler"
    NO_GPU = "no-gpu"
    NO_KERNEL_IMAGE = "no-kernel-image"
    NO_RELEASE = "no-release"
    NO_TOOLKIT = "no-toolkit"
    NOT_CHECKED = "not-checked"
    NOT_FROM_SOURCE = "not-from-source"
    NOT_ISOLATED = "not-isolated"
    NUMPY_ABI = "numpy-abi"
    OUT_OF_MEMORY = "out-of-memory"
    OUTDATED_SOURCE = "outdated-source"
    PAGE_SIZE = "page-size"
    PATH_LEAK = "path-leak"
    PTX_TOO_NEW = "ptx-too-new"
    PYTHON_TAG = "python-tag"
    REPLACES_TORCH = "replaces-torch"
    SMOKE_TEST = "smoke-test"
    SYSTEM_PACKAGE = "system-package"
    TIMEOUT = "timeout"
    TOO_LARGE = "too-large"
    TOOLKIT_LAYOUT = "toolkit-layout"
    TORCH_ABI = "torch-abi"
    TORCH_INSTALL = "torch-install"
    TRITON_PTXAS = "triton-ptxas"
    UNKNOWN_ERROR = "unknown-error"
    UNRESOLVED = "unresolved"
    URL_ENCODING = "url-encoding"
    VERSION_CONFLICT = "version-conflict"


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    fix: str
    severity: Severity = "error"
    """`unknown` means that it could not be checked, which is never a pass."""


@dataclass(frozen=True)
class CheckResult:
    name: str
    wheel: str
    """The name of its package, or of several that were checked together."""
    status: Literal["passed", "failed", "unknown"]
    findings: list[int] = field(default_factory=list)
    """Their places in the list of all findings, from 0."""


@dataclass
class CheckReport:
    checks: list[CheckResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, name: str, wheel: str, findings: Iterable[Finding]) -> None:
        """Record one check. A warning does not keep it from passing."""
        found = list(findings)
        start = len(self.findings)
        self.findings += found
        places = list(range(start, len(self.findings)))
        if errors_in(found):
            self.checks.append(CheckResult(name, wheel, "failed", places))
        elif any(finding.severity == "unknown" for finding in found):
            self.checks.append(CheckResult(name, wheel, "unknown", places))
        else:
            self.checks.append(CheckResult(name, wheel, "passed", places))

    def findings_of(self, name: str) -> list[Finding]:
        places = (place for check in self.checks if check.name == name for place in check.findings)
        return [self.findings[place] for place in places]

    def summary(self) -> list[str]:
        """A line for each status that a wheel's checks have."""
        names: dict[tuple[str, str], list[str]] = {}
        for check in self.checks:
            names.setdefault((check.wheel, check.status), []).append(check.name)
        return [
            f"{wheel}: {status}: {', '.join(checks)}." for (wheel, status), checks in names.items()
        ]


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def fail_on_errors(findings: Iterable[Finding], outcome: str) -> None:
    errors = errors_in(findings)
    if errors:
        listed = "\n".join(f"[{error.code}] {error.message}" for error in errors)
        raise CheckFailed(listed, f"{errors[0].fix}\n{outcome}")
