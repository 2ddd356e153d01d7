"""Which checks apply to a package in an environment, and running them in order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from cuwheels import machine
from cuwheels.check.diagnose_linking import diagnose_linking
from cuwheels.check.distribution import Distribution
from cuwheels.check.gpus import check_gpus
from cuwheels.check.imports import check_import
from cuwheels.check.integrity import check_archive, check_contents, check_names
from cuwheels.check.kernels import check_compilers, check_kernels
from cuwheels.check.linking import check_linking, check_torch_abi
from cuwheels.check.requirements import check_requirements, check_together
from cuwheels.check.smoke import (
    install_for_checks,
    run_gpu_check,
    run_smoke_tests,
    run_test_command,
    with_stub,
)
from cuwheels.check.stack_target import StackTarget
from cuwheels.check.tags import check_installable, check_platform_tag, check_python_tag
from cuwheels.check.target_env import TargetEnv
from cuwheels.check.targets import check_targets
from cuwheels.check.user_target import UserTarget
from cuwheels.model.findings import CheckReport, Code, Finding, errors_in

Env = TypeVar("Env", bound=TargetEnv)
Check = Callable[[Distribution, Env], Iterable[Finding]]
# These could pass or fail because of any one source file. Each has its usual finding code.
NEED_EVERY_FILE = {
    "device code": Code.NO_KERNEL_IMAGE,
    "platform tag": Code.GLIBC,
    "Python tag": Code.PYTHON_TAG,
    "linking": Code.UNRESOLVED,
    "torch ABI": Code.TORCH_ABI,
    "smoke test": Code.SMOKE_TEST,
}


def check(
    dists: Sequence[Distribution],
    env: StackTarget | UserTarget,
    skipped: Mapping[str, Finding] = {},
    runs_command: bool = False,
) -> CheckReport:
    """Judge packages by their files. If `env` has a workspace and they pass, also run them.

    `skipped` names the checks that cannot be made, each with the finding that says why.
    `runs_command` asks for the first package's test command. The workspace must hold its source.
    """
    report = check_files(dists, env, skipped)
    if env.workspace is None:
        return report
    if errors_in(report.findings):
        message = "Smoke tests and GPU checks were not run, because of the errors above."
        finding = Finding(Code.SMOKE_TEST, message, "Fix those first.", "unknown")
        report.add("smoke test and GPU check", _names(dists), [finding])
        return report
    workspace = install_for_checks(env)
    without_gpu = with_stub(workspace, env.driver_stub)
    if "smoke test" in skipped:
        for dist in _main_wheels(dists):
            report.add("smoke test", dist.name, [skipped["smoke test"]])
    else:
        run_smoke_tests(dists, without_gpu, report)
    if isinstance(env, UserTarget):  # the rest has run on the stack
        return report
    if env.platform.is_cross:
        gpu = None
    else:
        gpu = next(iter(machine.visible_gpus()), None)
    reason = skipped.get("GPU check") or _why_emulated(dists, env)
    if reason:
        report.add("GPU check", _names(dists), [reason])
    else:
        for dist in _main_wheels(dists):
            report.add("GPU check", dist.name, run_gpu_check(dist, workspace, gpu))
    if runs_command:
        findings = run_test_command(dists[0], workspace if gpu else without_gpu)
        report.add("test command", dists[0].name, findings)
    return report


def _why_emulated(dists: Sequence[Distribution], env: StackTarget) -> Finding | None:
    if not env.platform.is_cross:
        return None
    message = f"{_names(dists)}: GPU check not run: this machine has another processor."
    fix = f"Run `cuwheels verify` on an {env.machine} machine with a GPU."
    return Finding(Code.GPU_CHECK, message, fix, "unknown")


def _main_wheels(dists: Sequence[Distribution]) -> list[Distribution]:
    return [dist for dist in dists if not dist.is_companion]


def _names(dists: Sequence[Distribution]) -> str:
    return " + ".join(dist.name for dist in dists)


def check_files(
    dists: Sequence[Distribution],
    env: StackTarget | UserTarget,
    skipped: Mapping[str, Finding] = {},
) -> CheckReport:
    """Make the checks that run no code of a wheel."""
    report = CheckReport()

    def run(checks: dict[str, Check[Env]], dist: Distribution, env: Env) -> None:
        for name, each in checks.items():
            is_skipped = name in skipped and not dist.is_companion
            report.add(name, dist.name, [skipped[name]] if is_skipped else each(dist, env))

    if isinstance(env, UserTarget):
        for dist in dists:
            run(_for_a_user(dist, env), dist, env)
        return report
    report.add("requirements", _names(dists), check_together(dists, env))
    for dist in dists:
        run(_on_a_stack(dist), dist, env)
    return report


def _on_a_stack(dist: Distribution) -> dict[str, Check[StackTarget]]:
    """The strict checks, for a wheel that cuwheels is to vouch for."""
    expected = None
    if dist.plan and not dist.is_companion:
        expected = dist.plan.recipe.wheel
    checks: dict[str, Check[StackTarget]] = {"archive": check_archive}
    if expected and expected.contents:
        checks["contents"] = check_contents
    if not dist.is_companion:
        checks["device code"] = check_targets
        if dist.with_device_code:
            checks["kernels"] = check_kernels
    checks["platform tag"] = check_platform_tag
    checks["Python tag"] = check_python_tag
    checks["linking"] = check_linking
    if expected and expected.torch_abi != "exact":
        checks["torch ABI"] = check_torch_abi
    return checks


def _for_a_user(dist: Distribution, env: UserTarget) -> dict[str, Check[UserTarget]]:
    """The checks that diagnose anyone's package in the user's environment."""
    if dist.plan:  # it has passed on its stack, so only the user's own torch is in question
        return {"linking": check_linking}
    if dist.is_installed:
        return {
            "linking": diagnose_linking,
            "import": check_import,
            "GPUs": check_gpus,
            "compiler": _check_compiler,
            "requirements": check_requirements,
        }
    checks: dict[str, Check[UserTarget]] = {
        "names": check_names,
        "tags": check_installable,
        "requirements": check_requirements,
    }
    if dist.installs_on(env.python, env.machine):
        checks |= {"linking": diagnose_linking, "GPUs": check_gpus, "compiler": _check_compiler}
    return checks


def _check_compiler(dist: Distribution, env: UserTarget) -> Iterable[Finding]:
    return check_compilers(dist.name, dist.with_device_code, env.hardware.gpus)
