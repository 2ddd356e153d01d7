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
from cuwheels.run.site import python_site, site_packages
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
) -> list[Finding]:
    """`user` is what a user of the stack has: Python, torch and the locked dependencies."""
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

    site = python_site(runner, work, prefix, log)
    pypi.install_files([s.path.absolute() for s in subjects], python, work / "installed", cache)
    site = site.with_env({"PYTHONPATH": str(site.seen("work") / "installed")})
    findings += run_smoke_tests(subjects, site)
    gpus = [parse_arch(capability) for capability in gpu_capabilities()]
    for subject in subjects:
        findings += run_gpu_check(subject, site, gpus)
    return findings


def verify_in_environment(
    subject: Subject, environment: Environment, spare: Path, work: Path, log: Path, cache: Cache
) -> list[Finding]:
    """Check a wheel against the very torch that a user has, changing nothing there.

    Dependencies that the environment lacks are taken from the folder `spare`.
    """
    assert environment.torch_folder
    python = environment.executable
    site = python_site(HostRunner(), work, python.parents[1], log)
    pypi.install_files([subject.path.absolute()], python, work / "installed", cache)
    # A .pth file would not be read here, and PYTHONPATH would put `spare` first.
    (work / "installed/sitecustomize.py").write_text(f"import sys; sys.path.append({str(spare)!r})")
    own = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    site = replace(site, interpreter=python).with_env(own | {"PYTHONPATH": str(work / "installed")})
    findings = list(run_smoke_tests([subject], site))
    # Only a venv is sure to keep all its libraries in one folder; conda's are elsewhere.
    libraries = Libraries([subject], environment.torch_folder.parent, python)
    torch_findings = ("torch-abi", "cxx11-abi")
    return [f for f in check_linking(subject, libraries) if f.code in torch_findings] + findings
