"""The checks that run the wheels: smoke tests everywhere, and kernels where there is a GPU."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from cuwheels.binary.coverage import best, service
from cuwheels.diagnose.findings import Finding
from cuwheels.files import write_atomically
from cuwheels.plan import Plan
from cuwheels.run.site import Site
from cuwheels.spec.archs import Arch
from cuwheels.verify.subject import Subject

NO_GPU_EXIT_CODE = 77
_SIGNATURES = {
    "torch-abi": r"undefined symbol: _Z\D*(3c10|2at|5torch)|operator \S+ does not exist",
    "cuda-runtime": r"libcu\S+: cannot open shared object file",
    "no-kernel-image": r"no kernel image is available",
    "driver-too-old": r"driver on your system is too old",
    "ptx-too-new": r"PTX was compiled with an unsupported toolchain",
}


def run_smoke_tests(subjects: Sequence[Subject], site: Site) -> Iterator[Finding]:
    passed = {}
    for subject in subjects:
        if subject.plan is None:
            message = f"{subject.name}: no smoke test was run, since it has no recipe."
            yield Finding("smoke-test", message, "Pass --recipe.", "unknown")
            continue
        smoke = _smoke_test(subject.plan)
        code, error = _run_python(site, smoke)
        if code:
            yield _failure("smoke-test", f"{subject.name}: the smoke test failed: {error}", site)
        else:
            passed[subject.name] = smoke
    # Which package is imported first decides whose symbols win, so try both orders.
    for names in (list(passed), list(passed)[::-1]) if len(passed) > 1 else ():
        code, error = _run_python(site, "\n".join(f"exec({passed[n]!r}, {{}})" for n in names))
        if code:
            message = f"{', '.join(names)} work alone, but not in one process: {error}"
            yield _failure("version-conflict", message, site)
            break


def run_gpu_check(subject: Subject, site: Site, gpus: Sequence[Arch]) -> Iterator[Finding]:
    """Runs on the first GPU. A check that did not run is reported as unknown."""
    script = subject.plan and subject.plan.recipe_file.gpu_check
    fix = "Run `cuwheels verify` on a machine with a GPU that the wheel serves."
    if not script:
        reason, fix = "it has none", "Add one to the recipe, as `gpu` under [check]."
    elif not gpus:
        reason = "this machine has no GPU"
    elif best(service(binary, gpus[0]) for binary in subject.binaries).route == "none":
        reason = f"the wheel is not for this machine's GPU ({gpus[0]})"
    else:
        code, error = _run_python(site, script.decode(), gpu=True)
        if code != NO_GPU_EXIT_CODE:
            if code:
                yield _failure("gpu-check", f"{subject.name}: the GPU check failed: {error}", site)
            return
        reason = "torch cannot use this machine's GPU"
    yield Finding("gpu-check", f"{subject.name}: GPU check not run: {reason}.", fix, "unknown")


def _smoke_test(plan: Plan) -> str:
    """The recipe's code, with `expected` saying what the wheel should have been built with."""
    expected = {
        "version": plan.pin.version,
        "torch": Version(plan.stack.torch).public,
        "cuda": plan.stack.cuda_release,
        "archs": [str(target) for target in plan.targets],
    }
    return f"expected = {expected!r}\n{plan.recipe.check.smoke}"


def _run_python(site: Site, code: str, gpu: bool = False) -> tuple[int, str]:
    write_atomically(site.host("work") / "check.py", code.encode())  # replaces a planted link
    # NVML numbers GPUs in this order.
    site = site.with_env({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    return site.attempt(site.python, "check.py", gpu=gpu)


def _failure(fallback_code: str, message: str, site: Site) -> Finding:
    known = (code for code, signature in _SIGNATURES.items() if re.search(signature, message))
    return Finding(next(known, fallback_code), message, f"The full log is {site.log}")
