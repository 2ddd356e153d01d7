"""Whether packages will load and run in an environment that a user already has."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.check.checker import check
from cuwheels.check.distribution import (
    Distribution,
    installed_extensions,
    installed_packages,
    read_wheel,
    valid_requirements,
)
from cuwheels.check.gpus import check_driver
from cuwheels.check.imports import import_failure
from cuwheels.check.loader import library_at
from cuwheels.check.nvidia_advice import omitted_library
from cuwheels.check.remedies import cuda_torch
from cuwheels.check.requirements import check_torch_pins
from cuwheels.check.user_target import UserTarget, user_target
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import (
    ImportedTorch,
    ImportResult,
    UserEnv,
    output_of,
    probing,
)
from cuwheels.machine import Hardware
from cuwheels.model.arch import parse_archs, serves
from cuwheels.model.findings import CheckReport, Code, Finding
from cuwheels.model.nvidia import omissions
from cuwheels.model.packages import package_named


@dataclass(frozen=True)
class PackageHealth:
    name: str
    version: str
    loads: str
    runs: str


@dataclass(frozen=True)
class Diagnosis:
    environment: dict[str, str | None]
    packages: list[PackageHealth]
    findings: list[Finding]


def diagnose(user: UserEnv, wheels: Sequence[Path], hardware: Hardware, ctx: Context) -> Diagnosis:
    """Check the wheels as if they were installed; with none, the extensions that are."""
    with probing(user) as probe:
        dists = [read_wheel(wheel) for wheel in wheels] or installed_extensions(user)
        env = replace(user_target(user, probe, hardware, ctx), added=dists)
        if not wheels:
            env = replace(env, imports=probe.try_imports({d.name: _modules(d) for d in dists}))
        of_torch = [*_check_torch_installs(user, probe.failure), *_check_torch(env)]
        findings = [
            *of_torch,
            *_check_torch_pins(user, env),
            *_check_omissions(env),
            *_check_triton(user, hardware),
            *check_hardware(hardware),
        ]
    packages = []
    for dist in dists:
        report = check([dist], env)
        packages.append(_health(dist, report, of_torch, hardware))
        findings += report.findings
    return Diagnosis(_facts(user, env), packages, findings)


def check_hardware(hardware: Hardware) -> Iterator[Finding]:
    if not hardware.gpus:
        message = "No GPU was found, so the packages were not checked against one."
        yield Finding(Code.NOT_CHECKED, message, "Name one, as in --gpu 8.6.", "unknown")
    if not hardware.branch:
        message = "The NVIDIA driver's version is not known, so it was not checked."
        yield Finding(Code.NOT_CHECKED, message, "Give it, as in --driver 580.95.05.", "unknown")


def _check_torch_installs(user: UserEnv, failure: ImportResult | None) -> Iterator[Finding]:
    if user.torch_dir is None:
        message = f"{user.executable} has no torch."
        yield Finding(Code.NOT_CHECKED, message, "Pass another --env, or install it.", "unknown")
    elif failure:
        yield import_failure("torch", failure, "Install torch again.")
    torches = [each for name, each in installed_packages(user) if name == "torch"]
    places = dict.fromkeys(
        f"{t.version} in {Path(str(t.locate_file(''))).resolve()}" for t in torches
    )
    if len(places) > 1:
        message = f"torch is installed more than once: {'; '.join(places)}."
        fix = f"Python imports {user.torch_dir}. Uninstall them all, and install one."
        yield Finding(Code.TORCH_ABI, message, fix, "warning")


def _check_torch(env: UserTarget) -> Iterator[Finding]:
    torch = env.torch
    hardware = env.hardware
    if torch and not torch.cuda and hardware.gpus:
        message = f"torch {torch.version} is not a CUDA build, so it cannot use the GPU."
        yield Finding(Code.CPU_ONLY, message, cuda_torch(env.setup))
    if not (torch and torch.cuda):
        return
    instead = f"Or keep it, and change torch. {cuda_torch(env.setup)}"
    yield from check_driver(f"torch {torch.version}", torch.cuda, hardware, instead)
    for gpu in hardware.gpus:
        if torch.archs and not serves(parse_archs(" ".join(torch.archs)), gpu):
            message = f"torch {torch.version} has no code for {gpu}."
            fix = cuda_torch(replace(env.setup, gpus=(gpu,)))
            yield Finding(Code.NO_KERNEL_IMAGE, message, fix)


def _check_torch_pins(user: UserEnv, env: UserTarget) -> Iterator[Finding]:
    torch = next((each for name, each in installed_packages(user) if name == "torch"), None)
    if torch:
        requirements = tuple(valid_requirements(torch))
        pins = Distribution(user.site_packages, "torch", torch.version, requirements, (), (), {})
        yield from check_torch_pins(pins, env)


def _check_omissions(env: UserTarget) -> Iterator[Finding]:
    """Find a library that NVIDIA's package leaves out, and that the system would supply."""
    for omission in omissions():
        for name in omission.names:
            if env.packages.get(name) != omission.version:
                continue
            stray = env.system_copy(omission.library)
            if stray:
                advice = omitted_library(name, omission)
                message = f"{advice.cause} Here that is {stray}."
                yield Finding(Code.TORCH_INSTALL, message, advice.fix, "warning")


def _check_triton(user: UserEnv, hardware: Hardware) -> Iterator[Finding]:
    """triton compiles with the ptxas that it carries, which may be older than the GPU."""
    if not hardware.gpus:
        return
    places = (Path(entry, "triton/backends/nvidia/bin") for entry in user.path)
    listed = (list(place.glob("ptxas*")) for place in places)
    tools = next(filter(None, listed), [])
    known = "".join(output_of(tool, "--help") for tool in tools)
    for gpu in hardware.gpus:
        if known and f"'{gpu.sm}'" not in known:
            fix = "Take a torch with a newer triton, or set TRITON_PTXAS_PATH to a newer ptxas."
            yield Finding(Code.TRITON_PTXAS, f"triton: its ptxas does not know {gpu.sm}.", fix)


def _modules(dist: Distribution) -> list[str]:
    """The modules that hold its binaries or have its name. A wheel may also ship its tests."""
    importable = {
        re.split(r"[./]", file)[0]
        for file in dist.files
        if re.fullmatch(r"\w+(/__init__\.py|\.py|\.(abi3|cpython-[\w-]+)\.so)", file)
    }
    wanted = {re.split(r"[./]", binary.path)[0] for binary in dist.binaries}
    named = sorted(m for m in importable if m in wanted or canonicalize_name(m) == dist.name)
    return [*named, *package_named(dist.name).extra_imports]


def _health(
    dist: Distribution, report: CheckReport, of_torch: list[Finding], hardware: Hardware
) -> PackageHealth:
    """Kernels run only if their package loads, and if torch can use the GPU."""
    on_gpus = report.findings_of("GPUs")
    others = [f for f in report.findings if f not in on_gpus and f.code != Code.REPLACES_TORCH]
    loads = _verdict(others, "yes")
    if loads == "no":
        return PackageHealth(dist.name, dist.version, loads, "no")
    if not dist.with_device_code:
        return PackageHealth(dist.name, dist.version, loads, "no kernels")
    verdicts = {_verdict(on_gpus, "in part"), _verdict(of_torch, "yes"), loads}
    # A package that complains while it is imported may have gone on without its kernels.
    if report.findings_of("import") or not (hardware.gpus and hardware.branch):
        verdicts.add("unknown")
    runs = next(word for word in ("no", "unknown", "in part", "yes") if word in verdicts)
    return PackageHealth(dist.name, dist.version, loads, runs)


def _verdict(findings: list[Finding], for_warning: str) -> str:
    severities = {finding.severity for finding in findings}
    words = {"error": "no", "unknown": "unknown", "warning": for_warning}
    return next((word for severity, word in words.items() if severity in severities), "yes")


def _facts(user: UserEnv, env: UserTarget) -> dict[str, str | None]:
    torch = env.torch
    return {
        "python": f"{user.python}, {user.executable}",
        "torch": torch.version if torch else None,
        "torch_cuda": torch.cuda if torch else None,
        "torch_abi": _string_abi(torch) if torch else None,
        "torch_archs": " ".join(torch.archs) if torch and torch.archs else None,
        "gpus": " ".join(map(str, env.hardware.gpus)) or None,
        "driver": env.hardware.driver,
        "glibc": user.glibc,
        "libstdcxx": _libstdcxx(env),
        "nvcc": _nvcc(),
    }


def _string_abi(torch: ImportedTorch) -> str:
    return "cxx11" if torch.cxx11_abi else "pre-cxx11"


def _libstdcxx(env: UserTarget) -> str | None:
    paths = (path for path in reversed(env.loaded) if path.name.startswith("libstdc++.so.6"))
    library = next(filter(None, map(library_at, paths)), None)
    if not library:
        return None
    versions = re.findall(r"GLIBCXX_([\d.]+)", " ".join(library.binary.versions))
    return f"GLIBCXX_{max(versions, key=Version, default='?')}, {library.path}"


def _nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    nvcc = (home and shutil.which(f"{home}/bin/nvcc")) or shutil.which("nvcc")
    version = nvcc and re.search(r", V([\d.]+)", output_of(nvcc, "--version"))
    return f"{version[1]}, {nvcc}" if version else None
