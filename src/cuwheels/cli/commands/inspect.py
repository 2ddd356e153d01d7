"""Show what any wheel's binaries hold and need, and which GPUs they serve.

Example: `cuwheels inspect dist/*/xformers-*.whl`
"""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.cli import options
from cuwheels.cli.output import show, show_json, show_table
from cuwheels.model.arch import Arch
from cuwheels.model.facts import gpu_examples
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.coverage import (
    Coverage,
    best_coverage,
    compression_driver,
    coverage_of,
    miscompiles_in,
)
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.pe import windows_binaries

MOST_NAMED = 3


def inspect(
    wheel: Annotated[Path, Parameter(help="Any wheel.")], /, *, json: options.JsonOption = False
) -> None:
    with open_wheel(wheel) as opened:
        binaries = [*opened.binaries(), *windows_binaries(opened)]
    with_code = [binary for binary in binaries if binary.has_device_code]
    built_for = {target.gpu for binary in with_code for target in (*binary.cubins, *binary.ptx)}
    if with_code:
        gpus = sorted(gpu_examples().keys() | built_for)
    else:
        gpus = []
    miscompiles = miscompiles_in(with_code)
    if json:
        show_json(
            {
                "binaries": [_describe(binary) for binary in binaries],
                "gpus": [_describe_gpu(gpu, with_code) for gpu in gpus],
                "miscompiles": [
                    {"compiler": version, "effect": fault.effect, "source": fault.source}
                    for fault, version in miscompiles.items()
                ],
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
    for fault, version in miscompiles.items():
        show(f"\nIt was compiled with CUDA {version}, which {fault}.")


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
        "unknown_entries": binary.unknown_entries,
        "damage": binary.damage,
    }


def _describe_gpu(gpu: Arch, binaries: list[Binary]) -> dict[str, object]:
    coverages = {binary.path: coverage_of(binary, gpu) for binary in binaries}
    return {
        "gpu": str(gpu),
        **asdict(best_coverage(binaries, gpu)),
        "binaries": {path: asdict(each) for path, each in coverages.items()},
    }


def _facts(binary: Binary) -> dict[str, str | None]:
    driver = compression_driver([binary])
    unknown = binary.unknown_entries
    ptx = (f"{target.compute} (ISA {isa[0]}.{isa[1]})" for target, isa in binary.ptx.items())
    return {
        "cubin": " ".join(target.sm for target in sorted(binary.cubins)),
        "PTX": ", ".join(ptx),
        "compression": f"zstd (driver {driver}+)" if driver else None,
        "cannot be read": f"{unknown} of its entries" if unknown else None,
        "damaged": binary.damage,
        "needs": " ".join(binary.needed),
        "glibc": binary.floor("GLIBC"),
        "libstdc++": binary.floor("GLIBCXX"),
        "string ABI": binary.string_abi,
    }


def _verdict(gpu: Arch, binaries: list[Binary]) -> str:
    """One phrase if all binaries agree; otherwise each phrase with its binaries."""
    groups: dict[str, list[str]] = defaultdict(list)
    are_distinct = len({Path(binary.path).name for binary in binaries}) == len(binaries)
    for binary in binaries:
        name = Path(binary.path).name if are_distinct else binary.path
        groups[_phrase(coverage_of(binary, gpu))].append(name)
    if len(groups) == 1:
        return next(iter(groups))
    if best_coverage(binaries, gpu).stubs:  # the other binaries do not make up for that
        groups = {phrase: names for phrase, names in groups.items() if "empty" in phrase}
    return "; ".join(f"{phrase}: {_listed(names)}" for phrase, names in sorted(groups.items()))


def _listed(names: list[str]) -> str:
    if len(names) > MOST_NAMED:
        return f"{len(names)} binaries"
    return ", ".join(names)


def _phrase(served: Coverage) -> str:
    if served.stubs:
        return f"not served ({served.target} has {len(served.stubs)} empty kernels)"
    if served.has_only_stubs:
        return f"not served ({served.target} has only empty kernels)"
    driver = "a driver newer than any known here"
    if served.driver:
        driver = f"driver {served.driver}+"
    phrase = {
        "native": "native",
        "compatible": f"compatible ({served.target})",
        "ptx": f"PTX only ({driver})",
        "none": "not served",
        "unknown": "unknown",
    }[served.route]
    if served.is_partial:
        return f"{phrase}, in part"
    if served.by_ptx and served.route != "ptx":
        return f"{phrase}, in part by PTX"
    return phrase
