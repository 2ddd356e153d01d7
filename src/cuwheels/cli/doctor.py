from dataclasses import asdict
from pathlib import Path

from cuwheels.cli import options
from cuwheels.cli.output import show, show_json, show_table, show_verdict
from cuwheels.diagnose.findings import Finding, errors_in
from cuwheels.doctor.examining import Examination, examine_environment, examine_wheels
from cuwheels.doctor.gpus import read_hardware
from cuwheels.inputs.environment import read_environment, usual_python
from cuwheels.verify.subject import read_subject

GPU_CODES = ("no-kernel-image", "ptx-too-new", "driver-too-old")


def doctor(
    *wheels: Path,
    env: options.EnvOption = None,
    gpu: options.GpuOption = None,
    driver: options.DriverOption = None,
    json: options.JsonOption = False,
) -> int:
    """Say whether an environment's CUDA packages, or the given wheels, will load and run.

    Example: `cuwheels doctor --env .venv/bin/python --gpu 12.0 --driver 580.95.05`
    """
    hardware, environment = read_hardware(gpu, driver), read_environment(env or usual_python())
    if wheels:
        found = examine_wheels([read_subject(w, None) for w in wheels], environment, hardware)
    else:
        found = examine_environment(environment, hardware)
    errors, facts = errors_in(found.findings), _facts(found)
    packages = [
        {"name": package.name, "version": package.version}
        | _verdicts(own, found, bool(package.with_code))
        for package, own in found.packages
    ]
    if json:
        findings = list(map(asdict, found.findings))
        show_json(
            {"ok": not errors, "environment": facts, "packages": packages, "findings": findings}
        )
        return int(bool(errors))
    show_table([(name, text or "none") for name, text in facts.items()], indent="")
    show()
    if packages:
        rows = [tuple(package.values()) for package in packages]
        show_table([("Package", "Version", "Loads", "Runs on the GPUs"), *rows], indent="")
        show()
    show_verdict(found.findings)
    return int(bool(errors))


def _facts(found: Examination) -> dict[str, str | None]:
    environment, torch, hardware = (
        found.setting.environment,
        found.setting.torch,
        found.setting.hardware,
    )
    return {
        "python": f"{environment.python}, {environment.executable}",
        "torch": torch.version if torch else None,
        "torch_cuda": torch.cuda if torch else None,
        "torch_abi": ("cxx11" if torch.cxx11_abi else "pre-cxx11") if torch else None,
        "torch_archs": " ".join(torch.archs) or None if torch else None,
        "gpus": " ".join(map(str, hardware.gpus)) or None,
        "driver": hardware.driver,
        "glibc": environment.glibc,
        "libstdcxx": found.libstdcxx,
        "nvcc": found.nvcc,
    }


def _verdicts(findings: list[Finding], found: Examination, has_code: bool) -> dict[str, str]:
    def verdict(own: list[Finding], warning: str) -> str:
        severities = {finding.severity for finding in own}
        words = {"error": "no", "unknown": "unknown", "warning": warning}
        return next((word for severity, word in words.items() if severity in severities), "yes")

    loading = [f for f in findings if f.code not in (*GPU_CODES, "replaces-torch")]
    runs = verdict([f for f in findings if f.code in GPU_CODES], "in part")
    is_foreign = any(finding.code == "python-tag" for finding in findings)
    if runs == "yes" and (is_foreign or not (has_code and found.setting.hardware.gpus)):
        runs = "unknown" if has_code else "no kernels"
    return {"loads": verdict(loading, "yes"), "runs": runs}
