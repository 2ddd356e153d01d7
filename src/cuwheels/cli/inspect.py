from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from cuwheels.binary.coverage import Service, best, compression_driver, service
from cuwheels.binary.elf import Binary
from cuwheels.binary.wheel import open_wheel
from cuwheels.cli.options import JsonOption
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.spec.archs import Arch
from cuwheels.spec.facts import gpu_examples

MOST_NAMED = 3


def inspect(wheel: Path, /, *, json: JsonOption = False) -> None:
    """Show what any wheel's binaries hold and need, and which GPUs they serve.

    Example: `cuwheels inspect torchvision-0.27.0-cp312-cp312-manylinux_2_28_x86_64.whl`
    """
    with open_wheel(wheel) as opened:
        binaries = opened.binaries()
    with_code = [binary for binary in binaries if binary.has_device_code]
    built_for = {target.gpu for binary in with_code for target in (*binary.cubins, *binary.ptx)}
    gpus = sorted(gpu_examples().keys() | built_for) if with_code else []
    if json:
        show_json(
            {
                "binaries": [_describe(binary) for binary in binaries],
                "gpus": [_describe_gpu(gpu, with_code) for gpu in gpus],
            }
        )
        return
    for binary in binaries:
        show(binary.path)
        show_table([(label, text) for label, text in _facts(binary).items() if text])
    if not gpus:
        show("No CUDA code.")
        return
    show()
    rows = [(str(gpu), gpu_examples().get(gpu, ""), _verdict(gpu, with_code)) for gpu in gpus]
    show_table([("GPU", "Such as", "Served"), *rows], indent="")


def _describe(binary: Binary) -> dict[str, object]:
    return {
        "path": binary.path,
        "cubin": [target.sm for target in sorted(binary.cubins)],
        "ptx": [target.compute for target in binary.ptx],
        "ptx_versions": {t.compute: "{}.{}".format(*isa) for t, isa in binary.ptx.items()},
        "needed": list(binary.needed),
        "glibc": binary.floor("GLIBC"),
        "libstdcxx": binary.floor("GLIBCXX"),
        "string_abi": binary.string_abi,
        "fatbins": len(binary.fatbins_with_code),
        "compression_driver": compression_driver([binary]),
    }


def _describe_gpu(gpu: Arch, binaries: list[Binary]) -> dict[str, object]:
    services = {binary.path: service(binary, gpu) for binary in binaries}
    return {
        "gpu": str(gpu),
        **asdict(best(services.values())),
        "binaries": {path: asdict(each) for path, each in services.items()},
    }


def _facts(binary: Binary) -> dict[str, str | None]:
    driver = compression_driver([binary])
    ptx = (f"{target.compute} (ISA {isa[0]}.{isa[1]})" for target, isa in binary.ptx.items())
    return {
        "cubin": " ".join(target.sm for target in sorted(binary.cubins)),
        "PTX": ", ".join(ptx),
        "compression": f"zstd (driver {driver}+)" if driver else None,
        "needs": " ".join(binary.needed),
        "glibc": binary.floor("GLIBC"),
        "libstdc++": binary.floor("GLIBCXX"),
        "string ABI": binary.string_abi,
    }


def _verdict(gpu: Arch, binaries: list[Binary]) -> str:
    """One phrase if all binaries agree; otherwise each phrase with its binaries."""
    groups: dict[str, list[str]] = defaultdict(list)
    for binary in binaries:
        groups[_phrase(service(binary, gpu))].append(Path(binary.path).name)
    if len(groups) == 1:
        return next(iter(groups))
    return "; ".join(
        f"{phrase}: {', '.join(names) if len(names) <= MOST_NAMED else f'{len(names)} binaries'}"
        for phrase, names in sorted(groups.items())
    )


def _phrase(served: Service) -> str:
    driver = f"driver {served.driver}+" if served.driver else "a driver newer than any known here"
    phrase = {
        "native": "native",
        "compatible": f"compatible ({served.target})",
        "ptx": f"PTX only ({driver})",
        "none": "not served",
    }[served.route]
    if served.is_partial:
        return f"{phrase}, in part"
    return f"{phrase}, in part by PTX" if served.by_ptx and served.route != "ptx" else phrase
