"""Every check of an environment, or of wheels that are to go into it."""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cuwheels.binary.loader import Loader
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.diagnose.log import UNKNOWN
from cuwheels.doctor import gpus
from cuwheels.doctor.fitting import check_fit, unmet_requirements
from cuwheels.doctor.loader import loader_of
from cuwheels.doctor.loading import check_loading
from cuwheels.doctor.packages import Package, installed, installed_extensions
from cuwheels.doctor.running import Outcome, Probe, output_of, probing
from cuwheels.doctor.setting import Hardware, Setting
from cuwheels.inputs.environment import Environment
from cuwheels.verify.subject import Subject


@dataclass(frozen=True)
class Examination:
    setting: Setting
    libstdcxx: str | None
    nvcc: str | None
    general: list[Finding]
    packages: list[tuple[Package, list[Finding]]]

    @property
    def findings(self) -> list[Finding]:
        return [*self.general, *(finding for _, own in self.packages for finding in own)]


def examine_environment(environment: Environment, hardware: Hardware) -> Examination:
    with probing(environment) as probe:
        packages = installed_extensions(environment)
        setting = Setting(environment, probe.torch, hardware)
        outcomes = probe.try_imports({package.name: _modules(package) for package in packages})
        loader, results = _loader(environment, probe.loaded, packages), []
        for package in packages:
            used, found = check_loading(package, setting, loader)
            found = _with_import(package, found, outcomes.get(package.name), setting)
            found += gpus.check_device_code(used, setting)
            results.append((package, found + list(_conflicts(package, setting))))
        return _examination(setting, probe, loader, results)


def examine_wheels(
    wheels: Sequence[Subject], environment: Environment, hardware: Hardware
) -> Examination:
    with probing(environment) as probe:
        setting = Setting(environment, probe.torch, hardware)
        results = judge_wheels(wheels, setting, probe.loaded)
        return _examination(setting, probe, _loader(environment, probe.loaded, []), results)


def judge_wheels(
    wheels: Sequence[Subject], setting: Setting, loaded: list[Path]
) -> list[tuple[Package, list[Finding]]]:
    """Nothing of the wheels is run."""
    environment, results = setting.environment, []
    packages = [Package.of_wheel(wheel, environment.site_packages) for wheel in wheels]
    loader = _loader(environment, loaded, packages)
    versions = environment.packages | {wheel.name: wheel.version for wheel in wheels}
    for wheel, package in zip(wheels, packages, strict=True):
        found = list(check_fit(wheel, wheels, setting))
        unmet = list(unmet_requirements(package.requirements, versions, environment))
        if not any(finding.code == "python-tag" for finding in found):
            own_setting = replace(setting, lacks_dependencies=bool(unmet))
            used, loading = check_loading(package, own_setting, loader)
            found += [*loading, *gpus.check_device_code(used, setting)]
        results.append((package, found))
    return results


def _loader(environment: Environment, loaded: list[Path], packages: list[Package]) -> Loader:
    files = {path: binary for package in packages for path, binary in package.installed.items()}
    return loader_of(environment.executable, loaded, files)


def _examination(
    setting: Setting, probe: Probe, loader: Loader, results: list[tuple[Package, list[Finding]]]
) -> Examination:
    general = [
        *_check_torch_installs(setting, probe.failure),
        *gpus.check_torch(setting),
        *gpus.check_triton(setting),
        *gpus.check_hardware(setting.hardware),
    ]
    libstdcxx = None
    if library := loader.loaded("libstdc++.so.6"):
        versions = re.findall(r"GLIBCXX_([\d.]+)", " ".join(library.binary.versions))
        libstdcxx = f"GLIBCXX_{max(versions, key=Version, default='?')}, {library.path}"
    return Examination(setting, libstdcxx, _nvcc(), general, results)


def _check_torch_installs(setting: Setting, failure: Outcome | None) -> Iterator[Finding]:
    environment = setting.environment
    if environment.torch_folder is None:
        message = f"{environment.executable} has no torch."
        yield Finding("torch-abi", message, "Install it, or pass another --env.", "unknown")
    elif failure:
        yield _import_failure("torch", failure, "Install torch again.")
    torches = [each for name, each in installed(environment) if name == "torch"]
    places = dict.fromkeys(
        f"{t.version} in {Path(str(t.locate_file(''))).resolve()}" for t in torches
    )
    if len(places) > 1:
        message = f"torch is installed more than once: {'; '.join(places)}."
        fix = f"Python imports {environment.torch_folder}. Uninstall them all, and install one."
        yield Finding("torch-abi", message, fix, "warning")


def _modules(package: Package) -> list[str]:
    """Those with its binaries or its name: a wheel may also ship folders such as tests."""
    importable = {
        re.split(r"[./]", file)[0]
        for file in package.files
        if re.fullmatch(r"\w+(/__init__\.py|\.py|\.(abi3|cpython-[\w-]+)\.so)", file)
    }
    wanted = {re.split(r"[./]", binary.path)[0] for binary in package.binaries}
    own = sorted(m for m in importable if m in wanted or canonicalize_name(m) == package.name)
    extra = tomllib.loads(Path(__file__).with_name("imports.toml").read_text())
    return [*own, *extra.get(package.name, [])]


def _with_import(
    package: Package, found: list[Finding], outcome: Outcome | None, setting: Setting
) -> list[Finding]:
    """An import that works proves little, since many packages go on without their libraries."""
    fix = setting.build_command(package.name)
    if errors_in(found):
        return found
    if outcome is None:
        return [
            *found,
            Finding("import", f"{package.name} was not imported.", "Fix torch.", "unknown"),
        ]
    if outcome.code and "libcuda.so.1: cannot open" in outcome.output:
        message = f"{package.name} cannot be imported without an NVIDIA driver."
        return [*found, Finding("import", message, "Check it where there is one.", "unknown")]
    if outcome.code:
        return [*found, _import_failure(package.name, outcome, fix)]
    known = [each for each in outcome.explained if each.finding != UNKNOWN]
    return found + [
        replace(each.finding, message=f"{package.name} says: {each.text}", severity="warning")
        for each in known
    ]


def _import_failure(name: str, outcome: Outcome, fix: str) -> Finding:
    first = next(iter(outcome.explained), None)
    if outcome.code > 0 and first and first.finding != UNKNOWN:
        message = f"{name} cannot be imported: {first.text}"
        advice = fix if "cuwheels build" in first.finding.fix else first.finding.fix
        return Finding(first.finding.code, message, advice)
    if lacking := re.search(r"No module named '(\w+)", outcome.summary):
        fix = f"Install the package that provides {lacking[1]}."
    return Finding("import", f"{name} cannot be imported: {outcome.summary}", fix)


def _conflicts(package: Package, setting: Setting) -> Iterator[Finding]:
    """Only warnings: whether it loads has been checked apart from what it declares."""
    environment = setting.environment
    for requirement, has in unmet_requirements(
        package.requirements, environment.packages, environment
    ):
        if has:
            message = f"{package.name} requires {requirement}, but {has} is installed."
            yield Finding(
                "version-conflict", message, setting.build_command(package.name), "warning"
            )


def _nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    nvcc = (home and shutil.which(f"{home}/bin/nvcc")) or shutil.which("nvcc")
    version = nvcc and re.search(r", V([\d.]+)", output_of(nvcc, "--version"))
    return f"{version[1]}, {nvcc}" if version else None
