"""The checks that run the wheels: smoke tests everywhere, and kernels where there is a GPU."""

import re
import time
from collections.abc import Iterator, Sequence

from packaging.version import Version

from cuwheels.binary.coverage import best, service
from cuwheels.diagnose.findings import Finding
from cuwheels.files import write_atomically
from cuwheels.plan import Plan
from cuwheels.run.site import Ended, Site
from cuwheels.spec.archs import Arch
from cuwheels.verify.subject import Subject

NO_GPU_EXIT_CODE = 77


def run_smoke_test(subject: Subject, site: Site) -> Iterator[Finding]:
    if subject.plan is None:
        yield _not_run(subject, "it has no recipe", "Pass --recipe.")
        return
    seconds = subject.plan.recipe.check.seconds
    ended = _run_python(site, _smoke_module(subject), _smoke_test(subject.plan), seconds)
    if "libcuda.so.1: cannot open" in ended.error:
        yield _not_run(subject, "there is no NVIDIA driver", "Verify it where there is one.")
    elif ended.code:
        yield _failure("smoke-test", f"{subject.name}: the smoke test failed", ended, site)


def run_together(passed: Sequence[Subject], site: Site) -> Iterator[Finding]:
    """Which package is imported first decides whose symbols win, so try both orders."""
    seconds = sum(subject.plan.recipe.check.seconds for subject in passed if subject.plan)
    for order in (passed, passed[::-1]):
        code = "\n".join(f"import {_smoke_module(subject)}" for subject in order)
        if (ended := _run_python(site, "together", code, seconds)).code:
            message = f"{', '.join(s.name for s in order)} work alone, but not in one process"
            yield _failure("version-conflict", message, ended, site)
            return


def not_alone(subject: Subject, tagged: str) -> Finding:
    return _not_run(subject, f"that needs {tagged}", "Verify the two together.")


def run_gpu_check(subject: Subject, site: Site, gpus: Sequence[Arch]) -> Iterator[Finding]:
    """Runs on the first GPU. A check that did not run is reported as unknown."""
    script = subject.plan and subject.plan.gpu_check
    fix = "Run `cuwheels verify` on a machine with a GPU that the wheel serves."
    if not script:
        reason, fix = "it has none", "Add one to the recipe, as `gpu` under [check]."
    elif not gpus:
        reason = "this machine has no GPU"
    elif subject.plan and subject.plan.targets and _route(subject, gpus[0]) == "none":
        reason = f"the wheel is not for this machine's GPU ({gpus[0]})"
    else:
        assert subject.plan
        seconds = subject.plan.recipe.check.seconds
        ended = _run_python(site, "gpu_check", script.decode(), seconds, gpu=True)
        if ended.code != NO_GPU_EXIT_CODE:
            if ended.code:
                yield _failure("gpu-check", f"{subject.name}: the GPU check failed", ended, site)
            return
        reason = "torch cannot use this machine's GPU"
    yield Finding("gpu-check", f"{subject.name}: GPU check not run: {reason}.", fix, "unknown")


def _route(subject: Subject, gpu: Arch) -> str:
    return best(service(binary, gpu) for binary in subject.binaries).route


def _smoke_module(subject: Subject) -> str:
    return "smoke_" + re.sub(r"\W", "_", subject.name)


def _smoke_test(plan: Plan) -> str:
    """The recipe's code, with `expected` saying what the wheel should have been built with."""
    expected = {
        "version": plan.pin.version,
        "torch": Version(plan.stack.torch).public,
        "cuda": plan.stack.cuda_release,
        "archs": [str(target) for target in plan.targets],
        "gpus": [str(gpu.gpu) for gpu, target in plan.served_by.items() if target],
        "variant": plan.variant,
    }
    return f"expected = {expected!r}\n{plan.recipe.check.smoke}"


def _run_python(site: Site, name: str, code: str, seconds: float, gpu: bool = False) -> Ended:
    """From a file, since triton and torch.jit read a function's source."""
    write_atomically(site.host("work") / f"{name}.py", code.encode())  # replaces a planted link
    # NVML numbers GPUs in this order.
    site = site.with_env({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    deadline = time.monotonic() + seconds

    def tick() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        return site.attempt(site.python, f"{name}.py", tick=tick, gpu=gpu)
    except TimeoutError:
        return Ended(1, f"it was stopped after {seconds:g} s, the recipe's check.seconds")


def _not_run(subject: Subject, reason: str, fix: str) -> Finding:
    message = f"{subject.name}: no smoke test was run, since {reason}."
    return Finding("smoke-test", message, fix, "unknown")


def _failure(fallback_code: str, what: str, ended: Ended, site: Site) -> Finding:
    code = ended.known.code if ended.known else fallback_code
    return Finding(code, f"{what}: {ended.error}", f"The full log is {site.log}")
