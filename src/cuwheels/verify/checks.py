"""Every check, in order, on a set of wheels that are to be installed together."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cuwheels import machine
from cuwheels.binary.elf import Binary
from cuwheels.cache import Cache
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.inputs import pypi
from cuwheels.inputs.environment import Environment
from cuwheels.inputs.toolchain import Installer, install_system_libraries
from cuwheels.run.host import HostRunner
from cuwheels.run.runner import Runner
from cuwheels.run.site import Site, python_site, site_packages
from cuwheels.spec.archs import parse_arch
from cuwheels.spec.lock import Lock, LockedEnvironment
from cuwheels.verify.archive import check_archive
from cuwheels.verify.linking import check_linking, check_torch_abi, installed_files
from cuwheels.verify.locked_loader import locked_loader
from cuwheels.verify.requirements import resolve_together
from cuwheels.verify.running import not_alone, run_gpu_check, run_smoke_test, run_together
from cuwheels.verify.subject import Subject
from cuwheels.verify.tags import check_platform, check_python, claimed_policy, manylinux_policies
from cuwheels.verify.targets import check_contents, check_targets
from cuwheels.verify.verdict import Verdict


@dataclass(frozen=True)
class LockedTarget:
    """What a user of a stack has."""

    environment: LockedEnvironment
    """Python, torch and the locked dependencies."""
    toolchain: Lock
    """Its sysroot stands for the user's system."""
    stub: Path | None = None
    """A folder with a stub of the driver's library, for the smoke tests."""


def verify_wheels(
    subjects: Sequence[Subject],
    target: LockedTarget,
    runner: Runner,
    work: Path,
    log: Path,
    cache: Cache,
) -> Verdict:
    verdict, prefix = check_binaries(subjects, target, runner, cache)
    tagged = [subject for subject in subjects if not subject.is_beside]
    if errors_in(verdict.findings):
        message = "Smoke tests and GPU checks were not run, because of the errors above."
        not_run = Finding("smoke-test", message, "Fix those first.", "unknown")
        verdict.add("smoke test and GPU check", _names(subjects), [not_run])
        return verdict
    python = target.environment.python
    site = install_for_checks(subjects, python_site(runner, work, prefix, log), python, cache)
    run_smoke_tests(subjects, with_stub(site, target.stub), verdict)
    gpus = machine.gpus()[:1]
    if gpus:
        site = site.with_env({"CUDA_VISIBLE_DEVICES": gpus[0].name})
    for subject in tagged:
        findings = run_gpu_check(subject, site, [parse_arch(gpu.capability) for gpu in gpus])
        verdict.add("GPU check", subject.name, findings)
    return verdict


def check_binaries(
    subjects: Sequence[Subject], target: LockedTarget, runner: Runner, cache: Cache
) -> tuple[Verdict, Path]:
    """The checks that run nothing of the wheels. Also return the environment that they need."""
    verdict = Verdict()
    user, findings = resolve_together(subjects, target.environment, cache)
    verdict.add("requirements", _names(subjects), findings)
    prefix = Installer(cache, runner.seen_at).python(user)
    system = install_system_libraries(target.toolchain, cache)
    folder = site_packages(prefix, user.python)
    files = files_of(subjects, folder)
    everything = [*sorted(folder.rglob("*.so*")), *files]
    for subject in subjects:
        name, plan = subject.name, None if subject.is_beside else subject.plan
        verdict.add("archive", name, check_archive(subject, cache.root))
        if plan and plan.recipe.wheel.contents:
            verdict.add("contents", name, check_contents(subject, plan))
        if not subject.is_beside:
            verdict.add("device code", name, check_targets(subject))
        verdict.add("platform tag", name, check_platform(subject))
        verdict.add("Python tag", name, check_python(subject, user.python))
        policy = claimed_policy(subject) or manylinux_policies().lowest
        loader = locked_loader(prefix, system, policy, files)
        verdict.add("linking", name, check_linking(subject, loader, folder, everything))
        if plan and plan.recipe.wheel.torch_abi != "exact":
            verdict.add("torch ABI", name, check_torch_abi(subject))
    return verdict, prefix


def files_of(subjects: Sequence[Subject], folder: Path) -> dict[Path, Binary]:
    return installed_files((binary for subject in subjects for binary in subject.binaries), folder)


def run_smoke_tests(subjects: Sequence[Subject], site: Site, verdict: Verdict) -> None:
    passed = []
    for subject in subjects:
        if not (subject.plan and subject.is_beside):
            findings = list(run_smoke_test(subject, site))
            verdict.add("smoke test", subject.name, findings)
            if not findings:
                passed.append(subject)
        elif (tagged := subject.plan.recipe.wheel_name) not in {s.name for s in subjects}:
            verdict.add("smoke test", subject.name, [not_alone(subject, tagged)])
    if len(passed) > 1:
        verdict.add("imports together", _names(passed), run_together(passed, site))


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


def smoke_test_in(
    subjects: Sequence[Subject],
    environment: Environment,
    spare: Path,
    work: Path,
    log: Path,
    cache: Cache,
) -> Verdict:
    """With the very torch that a user has, changing nothing there.

    Dependencies that the environment lacks are taken from the folder `spare`.
    """
    python = environment.executable
    site = python_site(HostRunner(), work, python.parents[1], log)
    pypi.install_files([s.path.absolute() for s in subjects], python, work / "installed", cache)
    # A .pth file would not be read here, and PYTHONPATH would put `spare` first.
    (work / "installed/sitecustomize.py").write_text(f"import sys; sys.path.append({str(spare)!r})")
    own = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    site = replace(site, interpreter=python).with_env(own | {"PYTHONPATH": str(work / "installed")})
    run_smoke_tests(subjects, site, verdict := Verdict())
    return verdict


def _names(subjects: Sequence[Subject]) -> str:
    return " + ".join(subject.name for subject in subjects)
