"""Every check, in order, on a set of wheels that are to be installed together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.inputs import pypi
from cuwheels.inputs.toolchain import Installer
from cuwheels.machine import gpu_capabilities
from cuwheels.run.runner import Runner
from cuwheels.run.site import python_site, site_packages
from cuwheels.spec.archs import parse_arch
from cuwheels.spec.lock import Lock, PypiPackage
from cuwheels.verify.archive import check_archive
from cuwheels.verify.linking import Libraries, check_linking
from cuwheels.verify.requirements import resolve_together
from cuwheels.verify.running import run_gpu_check, run_smoke_tests
from cuwheels.verify.subject import Subject
from cuwheels.verify.tags import check_platform, check_python
from cuwheels.verify.targets import check_targets


@dataclass(frozen=True)
class UserEnvironment:
    """What a user of the stack has: Python, torch and the wheels' locked dependencies."""

    python: str
    python_lock: Lock
    packages: tuple[PypiPackage, ...]


def verify_wheels(
    subjects: Sequence[Subject],
    user: UserEnvironment,
    runner: Runner,
    work: Path,
    log: Path,
    cache: Cache,
) -> list[Finding]:
    packages, findings = resolve_together(subjects, user.packages, user.python, cache)
    prefix = Installer(cache, runner.seen_at).python(user.python_lock, packages)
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
