"""Whether device code will run on the GPUs, with the driver."""

import re
from collections.abc import Iterator
from pathlib import Path

from cuwheels import machine
from cuwheels.binary.coverage import compression_driver, ptx_driver, service
from cuwheels.binary.elf import Binary
from cuwheels.diagnose.findings import Finding, first_few
from cuwheels.doctor.packages import Package
from cuwheels.doctor.running import output_of
from cuwheels.doctor.setting import Hardware, Setting
from cuwheels.errors import BadInput
from cuwheels.spec.archs import Arch, parse_archs
from cuwheels.spec.facts import driver_for_toolkit, minimum_driver


def read_hardware(gpu: str | None, driver: str | None) -> Hardware:
    """Either option describes another machine, of which nothing else is known."""
    if driver is not None and not re.fullmatch(r"\d{3,4}(\.\d+)*", driver.strip()):
        raise BadInput(f"--driver {driver} is not a driver's version.", "Write it like 580.95.05.")
    if gpu is not None:
        gpus = tuple(arch.gpu for arch in parse_archs(gpu, machine.gpu_capabilities))
        return Hardware(gpus, driver, _branch(driver), is_described=True)
    own = machine.gpu_capabilities()
    gpus = parse_archs(" ".join(own)) if own else ()
    if driver or not (found := machine.driver()):
        return Hardware(gpus, driver, _branch(driver))
    version, cuda = found
    return Hardware(gpus, version, max(_branch(version) or 0, driver_for_toolkit(cuda) or 0))


def check_hardware(hardware: Hardware) -> Iterator[Finding]:
    if not hardware.gpus:
        message = "No GPU was found, so no package was checked for one."
        yield Finding("no-kernel-image", message, "Name one, as in --gpu 8.6.", "unknown")
    if not hardware.branch:
        message = "The NVIDIA driver's version is not known, so it was not checked."
        yield Finding("driver-too-old", message, "Give it, as in --driver 580.95.05.", "unknown")


def check_torch(setting: Setting) -> Iterator[Finding]:
    torch, hardware = setting.torch, setting.hardware
    if not (torch and torch.cuda):
        return
    options = [f"--gpu {gpu}" for gpu in hardware.gpus[:1]]
    options += [f"--driver {hardware.branch}"] if hardware.branch else []
    fix = " ".join(["cuwheels matrix", *options])
    yield from _check_driver(f"torch {torch.version}", torch.cuda, hardware, fix)
    targets = parse_archs(" ".join(torch.archs)) if torch.archs else ()
    for gpu in hardware.gpus if targets else ():
        if not any(target.serves(gpu) for target in targets):
            yield Finding(
                "no-kernel-image",
                f"torch {torch.version} has no code for {gpu}.",
                f"These builds do: {fix}",
            )


def check_triton(setting: Setting) -> Iterator[Finding]:
    """It compiles with the ptxas that it carries."""
    folders = (Path(folder, "triton/backends/nvidia/bin") for folder in setting.environment.path)
    tools = next((found for folder in folders if (found := list(folder.glob("ptxas*")))), [])
    known = "".join(output_of(tool, "--help") for tool in tools if setting.hardware.gpus)
    for gpu in setting.hardware.gpus if known else ():
        if f"'{gpu.sm}'" not in known:
            fix = "Take a torch with a newer triton, or set TRITON_PTXAS_PATH to a newer ptxas."
            yield Finding("triton-ptxas", f"triton: its ptxas does not know {gpu.sm}.", fix)


def check_device_code(package: Package, setting: Setting) -> Iterator[Finding]:
    fix, binaries = setting.build_command(package.name), package.with_code
    runtimes = (re.fullmatch(r"libcudart\.so\.(\d+).*", n) for b in binaries for n in b.needed)
    if major := min((int(match[1]) for match in runtimes if match), default=None):
        yield from _check_driver(package.name, str(major), setting.hardware, fix)
    branch, needed = setting.hardware.branch, compression_driver(binaries)
    if branch and needed and (minimum_driver(str(major or 12)) or 0) <= branch < needed:
        message = f"{package.name}'s kernels are compressed so that they need driver {needed}."
        yield Finding(
            "driver-too-old", message, f"Update the driver from {setting.hardware.driver}."
        )
    for gpu in setting.hardware.gpus if binaries else ():
        yield from _check_gpu(package.name, binaries, gpu, setting.hardware.branch, fix)


def _check_gpu(
    name: str, binaries: list[Binary], gpu: Arch, branch: int | None, fix: str
) -> Iterator[Finding]:
    """A binary for other GPUs is only a warning while another serves this one: packages choose."""
    services = {binary.path: service(binary, gpu) for binary in binaries}
    lacking = [path for path, found in services.items() if found.route == "none"]
    by_ptx = {
        binary.path: ptx_driver(binary, gpu)
        for binary in binaries
        if services[binary.path].route == "ptx" or services[binary.path].by_ptx
    }
    if partial := [path for path, found in services.items() if found.is_partial]:
        message = f"{name}: some CUDA files of {first_few(partial)} have no code for {gpu}."
        yield Finding("no-kernel-image", message, fix, "warning")
    if lacking:
        targets = sorted(
            {t for binary in binaries if binary.path in lacking for t in binary.cubins}
        )
        has = f" It has {' '.join(t.sm for t in targets)}." if targets else ""
        message = f"{name}: no code for {gpu} in {first_few(lacking)}.{has}"
        yield Finding(
            "no-kernel-image", message, fix, "error" if len(lacking) == len(services) else "warning"
        )
    if doubtful := [
        p for p, needed in by_ptx.items() if not (branch and needed and needed <= branch)
    ]:
        needed = by_ptx[doubtful[0]]
        driver = f"driver {needed}" if needed else "a driver newer than any known here"
        message = (
            f"{name}: {gpu} is served only by PTX in {first_few(doubtful)}, which needs {driver}."
        )
        if all(services[path].route != "ptx" for path in doubtful):
            message = message.replace("is served only", "is served in part only")
            yield Finding("ptx-too-new", message, fix, "warning")
        else:
            yield Finding("ptx-too-new", message, fix, "error" if branch and needed else "unknown")


def _check_driver(name: str, cuda: str, hardware: Hardware, fix: str) -> Iterator[Finding]:
    if hardware.branch and hardware.branch < (needed := minimum_driver(cuda) or 0):
        message = f"{name} uses CUDA {cuda}, which needs driver {needed}, not {hardware.driver}."
        yield Finding("driver-too-old", message, f"Update the driver, or: {fix}")


def _branch(driver: str | None) -> int | None:
    return int(driver.partition(".")[0]) if driver else None
