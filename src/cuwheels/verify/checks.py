"""Every check, in order, on a set of wheels that are to be installed together."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.inputs import pypi
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.toolchain import Installer
from cuwheels.machine import gpu_capabilities
from cuwheels.run.host import HostRunner
from cuwheels.run.runner import Runner
from cuwheels.run.site import Site, python_site, site_packages
from cuwheels.spec.archs import parse_arch
from cuwheels.spec.lock import LockedEnvironment
from cuwheels.verify.archive import check_archive
from cuwheels.verify.linking import Libraries, check_linking
from cuwheels.verify.requirements import resolve_together
from cuwheels.verify.running import run_gpu_check, run_smoke_tests
from cuwheels.verify.subject import Subject
from cuwheels.verify.tags import check_platform, check_python
from cuwheels.verify.targets import check_targets


def verify_wheels(
    subjects: Sequence[Subject],
    user: LockedEnvironment,
    runner: Runner,
    work: Path,
    log: Path,
    cache: Cache,
    stub: Path | None = None,
) -> list[Finding]:
    """`user` is what a user of the stack has: Python, torch and the locked dependencies.

    `stub` is a folder with a stand-in for the driver's library, for the smoke tests.
    """
    user, findings = resolve_together(subjects, user, cache)
    prefix = Installer(cache, runner.seen_at).python(user)
    python = prefix / "bin/python"
    libraries = Libraries(subjects, site_packages(prefix, user.python), python)
    for subject in subjects:
        findings += check_archive(subject, cache.root)
        findings += check_targets(subject)
        findings += check_platform(subject)
        findings += check_python(subject, user.python)
        findings += check_linking(subject, libraries)
    if errors_in(findings):
        message = "Smoke tests and GPU checks were not run, because of the errors above."
        return [*findings, Finding("smoke-test", message, "Fix those first.", "unknown")]

    site = install_for_checks(subjects, python_site(runner, work, prefix, log), user.python, cache)
    findings += run_smoke_tests(subjects, with_stub(site, stub))
    gpus = [parse_arch(capability) for capability in gpu_capabilities()]
    for subject in subjects:
        findings += [] if subject.is_beside else run_gpu_check(subject, site, gpus)
    return findings


def install_for_checks(subjects: Sequence[Subject], site: Site, python: str, cache: Cache) -> Site:
    """Into a folder of their own, which leaves the shared environment as it is."""
    installed, wheels = site.host("work") / "installed", [s.path.absolute() for s in subjects]
    pypi.install_files(wheels, site.host("python") / "bin/python", installed, cache)
    # An RPATH that leaves the wheel has to find its neighbours here too.
    rpaths = [folder for s in subjects if s.plan for folder in s.plan.recipe.wheel.rpath]
    for name in {Path(folder).parts[0] for folder in rpaths} - {
        p.name for p in installed.iterdir()
    }:
        (installed / name).symlink_to(site_packages(site.seen("python"), python) / name)
    return site.with_env({"PYTHONPATH": str(site.seen("work") / "installed")})


def with_stub(site: Site, stub: Path | None) -> Site:
    if stub is None:
        return site
    site = site.with_folder("stub", stub)
    return site.with_env({"LD_LIBRARY_PATH": str(site.seen("stub"))})


def verify_in_environment(
    subjects: Sequence[Subject],
    environment: Environment,
    spare: Path,
    work: Path,
    log: Path,
    cache: Cache,
) -> list[Finding]:
    """Check wheels against the very torch that a user has, changing nothing there.

    Dependencies that the environment lacks are taken from the folder `spare`.
    """
    assert environment.torch_folder
    python = environment.executable
    site = python_site(HostRunner(), work, python.parents[1], log)
    pypi.install_files([s.path.absolute() for s in subjects], python, work / "installed", cache)
    # A .pth file would not be read here, and PYTHONPATH would put `spare` first.
    (work / "installed/sitecustomize.py").write_text(f"import sys; sys.path.append({str(spare)!r})")
    own = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    site = replace(site, interpreter=python).with_env(own | {"PYTHONPATH": str(work / "installed")})
    findings = list(run_smoke_tests(subjects, site))
    # Only a venv is sure to keep all its libraries in one folder; conda's are elsewhere.
    libraries = Libraries(subjects, environment.torch_folder.parent, python)
    torch_findings = ("torch-abi", "cxx11-abi")
    linking = [finding for subject in subjects for finding in check_linking(subject, libraries)]
    return [finding for finding in linking if finding.code in torch_findings] + findings
