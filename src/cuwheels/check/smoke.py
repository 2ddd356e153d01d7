"""The checks that run a wheel: smoke tests anywhere, and its kernels on a GPU."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from cuwheels.check.distribution import Distribution
from cuwheels.check.logs.explain import UNKNOWN_ERROR, Explanation, first_error
from cuwheels.check.run_gpu_script import NOT_RUN
from cuwheels.check.target_env import TargetEnv
from cuwheels.envs.emulation import SLOWDOWN, is_under_qemu
from cuwheels.envs.runners.workspace import Workspace, site_packages
from cuwheels.fetch import pypi
from cuwheels.machine import Gpu, visible_gpus
from cuwheels.model.arch import Arch, parse_arch
from cuwheels.model.findings import CheckReport, Code, Finding
from cuwheels.model.recipe import CheckTable
from cuwheels.plan.plan import Plan
from cuwheels.util import write_atomically
from cuwheels.wheel.coverage import loadable_code

GPU_SCRIPT_RUNNER = Path(__file__).with_name("run_gpu_script.py")
NO_DRIVER = "libcuda.so.1: cannot open"


def install_for_checks(env: TargetEnv) -> Workspace:
    """Install the added wheels into a directory of their own. The environment stays as it is."""
    dists = env.added
    workspace = env.workspace
    assert workspace
    installed = workspace.host_path("work") / "installed"
    python = workspace.interpreter or workspace.host_path("python") / "bin/python"
    pypi.install_files([dist.path.absolute() for dist in dists], python, installed, env.ctx)
    # An RPATH that leaves the wheel has to find its neighbours here too.
    rpaths = [entry for dist in dists if dist.plan for entry in dist.plan.recipe.wheel.rpath]
    neighbours = site_packages(workspace.container_path("python"), env.python)
    for name in {Path(entry).parts[0] for entry in rpaths} - {p.name for p in installed.iterdir()}:
        (installed / name).symlink_to(neighbours / name)
    return workspace.with_env({"PYTHONPATH": str(workspace.container_path("work") / "installed")})


def with_stub(workspace: Workspace, stub: Path | None) -> Workspace:
    if stub is None:
        return workspace
    workspace = workspace.with_dir("stub", stub)
    return workspace.with_env({"LD_LIBRARY_PATH": str(workspace.container_path("stub"))})


def run_smoke_tests(
    dists: Sequence[Distribution], workspace: Workspace, report: CheckReport
) -> None:
    passed = []
    for dist in dists:
        if not (dist.plan and dist.is_companion):
            findings = list(run_smoke_test(dist, workspace))
            report.add("smoke test", dist.name, findings)
            if not findings:
                passed.append(dist)
        elif all(other.name != dist.plan.recipe.wheel_name for other in dists):
            reason = f"that needs {dist.plan.recipe.wheel_name}"
            not_run = _not_run(dist, reason, "Verify the two together.")
            report.add("smoke test", dist.name, [not_run])
    if len(passed) > 1:
        names = " + ".join(dist.name for dist in passed)
        report.add("imports together", names, _run_together(passed, workspace))


def run_smoke_test(dist: Distribution, workspace: Workspace) -> Iterator[Finding]:
    if dist.plan:
        code = _smoke_test(dist, dist.plan)
        seconds = dist.plan.recipe.check.seconds
    elif dist.libraries and not dist.has_record:  # someone else's, with no smoke test of its own
        code = _loading_all(dist)
        seconds = CheckTable().seconds
    else:
        yield _not_run(dist, "it has no recipe", "Pass --recipe.")
        return
    error = _run_python(workspace, _smoke_module(dist), code, seconds)
    if error and NO_DRIVER in error.text:
        yield _not_run(dist, "there is no NVIDIA driver", "Verify it where there is one.")
    elif error:
        yield _failure(Code.SMOKE_TEST, f"{dist.name}: the smoke test failed", error, workspace)


def run_test_command(dist: Distribution, workspace: Workspace) -> Iterator[Finding]:
    """Run the recipe's own command, with the source in the work directory's `project`."""
    assert dist.plan
    table = dist.plan.recipe.check
    project = workspace.container_path("work") / "project"
    path = workspace.env["PATH"]
    workspace = workspace.with_env({"project": str(project), "PATH": f"{path}:{os.defpath}"})
    command = ["/bin/sh", "-ec", str(table.command)]
    _, error = _run(workspace, command, table.seconds, gpu=bool(visible_gpus()))
    if error:
        yield _failure(Code.SMOKE_TEST, f"{dist.name}: `{table.command}` failed", error, workspace)


def run_gpu_check(dist: Distribution, workspace: Workspace, gpu: Gpu | None) -> Iterator[Finding]:
    """Run the recipe's GPU check. One that did not run is reported as unknown."""
    plan = dist.plan
    fix = "Run `cuwheels verify` on a machine with a GPU that the wheel serves."
    if not (plan and plan.gpu_check):
        reason = "no recipe gives one"
        fix = "Add one to the recipe, as `gpu` under [check]."
    elif not gpu:
        reason = "this machine has no GPU"
    elif plan.targets and not _driver_accepts(dist, parse_arch(gpu.capability)):
        reason = f"the wheel is not for this machine's GPU ({gpu.capability})"
    else:
        yield from _run_gpu_script(
            dist, plan, workspace.with_env({"CUDA_VISIBLE_DEVICES": gpu.name})
        )
        return
    yield Finding(Code.GPU_CHECK, f"{dist.name}: GPU check not run: {reason}.", fix, "unknown")


def _driver_accepts(dist: Distribution, gpu: Arch) -> bool:
    return any(loadable_code(binary, gpu).route != "none" for binary in dist.binaries)


def _run_gpu_script(dist: Distribution, plan: Plan, workspace: Workspace) -> Iterator[Finding]:
    work = workspace.host_path("work")
    files = {
        "run_gpu_script.py": GPU_SCRIPT_RUNNER.read_bytes(),
        "gpu_check.py": plan.gpu_check or b"",
        "gpu_check.json": json.dumps(dist.code_files).encode(),
    }
    for name, content in files.items():
        write_atomically(work / name, content)  # replaces a planted link
    verdict = work / "gpu_check.verdict"
    verdict.unlink(missing_ok=True)
    command = [str(workspace.python), "run_gpu_script.py", "gpu_check.py", "installed"]
    command += ["gpu_check.json", verdict.name]
    exit_code, error = _run(workspace, command, plan.recipe.check.seconds, gpu=True)
    if error and exit_code != NOT_RUN:
        yield _failure(Code.GPU_CHECK, f"{dist.name}: the GPU check failed", error, workspace)
    elif not verdict.exists():
        message = f"{dist.name}: GPU check not run: its script stopped early, or skipped this GPU."
        yield Finding(Code.GPU_CHECK, message, f"Its output is in {workspace.log}", "unknown")


def _run_together(passed: Sequence[Distribution], workspace: Workspace) -> Iterator[Finding]:
    """Import the packages in both orders, since the first one's symbols win."""
    seconds = sum((d.plan.recipe.check if d.plan else CheckTable()).seconds for d in passed)
    for order in (passed, passed[::-1]):
        code = "\n".join(f"import {_smoke_module(dist)}" for dist in order)
        error = _run_python(workspace, "together", code, seconds)
        if error:
            message = f"{', '.join(d.name for d in order)} work alone, but not in one process"
            yield _failure(Code.VERSION_CONFLICT, message, error, workspace)
            return


def _smoke_module(dist: Distribution) -> str:
    return "smoke_" + re.sub(r"\W", "_", dist.name)


def _smoke_test(dist: Distribution, plan: Plan) -> str:
    """The recipe's code, with `expected` saying what the wheel should have been built with."""
    expected = {
        "version": plan.pin.version,
        "torch": Version(plan.stack.torch).public,
        "cuda": plan.stack.cuda_release,
        "archs": [str(target) for target in plan.compiled],
        "gpus": plan.served_gpus,
        "variant": plan.variant,
    }
    return f"expected = {expected!r}\n{plan.recipe.check.smoke or _loading_all(dist)}"


def _loading_all(dist: Distribution) -> str:
    libraries = {
        binary.path: f"PyInit_{Path(binary.path).name.partition('.')[0]}" in binary.exports
        for binary in dist.libraries
        if not binary.is_program and ".data/" not in binary.path
    }
    code = Path(__file__).with_name("load_all.py").read_text()
    return f"{code}\nload_all({dist.name!r}, {libraries!r})"


def _run_python(workspace: Workspace, name: str, code: str, seconds: float) -> Explanation | None:
    """Run the code from a file, since triton reads its own source. Return the error, if any."""
    script = workspace.host_path("work") / f"{name}.py"
    write_atomically(script, code.encode())  # this replaces any link that a wheel has put there
    _, error = _run(workspace, [str(workspace.python), script.name], seconds, gpu=False)
    return error


def _run(
    workspace: Workspace, command: list[str], seconds: float, gpu: bool
) -> tuple[int, Explanation | None]:
    # NVML numbers GPUs in this order.
    workspace = workspace.with_env({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    if is_under_qemu(workspace.host_path("python")):
        seconds *= SLOWDOWN
    deadline = time.monotonic() + seconds

    def tick() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        status = workspace.attempt(*command, tick=tick, gpu=gpu)
    except TimeoutError:
        reason = f"it was stopped after {seconds:g} s, the recipe's check.seconds"
        return 1, Explanation(0, reason, UNKNOWN_ERROR)
    if status.code == 0:
        return 0, None
    return status.code, first_error(status.log, status.offset, status.code)


def _not_run(dist: Distribution, reason: str, fix: str) -> Finding:
    message = f"{dist.name}: no smoke test was run, since {reason}."
    return Finding(Code.SMOKE_TEST, message, fix, "unknown")


def _failure(fallback: Code, summary: str, error: Explanation, workspace: Workspace) -> Finding:
    code = error.finding.code if error.is_known else fallback
    return Finding(code, f"{summary}: {error.text}", f"The full log is {workspace.log}")
