"""Reading a wheel once, for its entry in the listing."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from cuwheels.binary.coverage import best, compression_driver, service
from cuwheels.binary.elf import Binary
from cuwheels.binary.wheel import open_wheel
from cuwheels.finish.metadata import torch_specifier
from cuwheels.finish.record import read_record
from cuwheels.inputs.network import without_logins
from cuwheels.inputs.releases import as_version
from cuwheels.plan import Plan
from cuwheels.release.listing import Entry, Served
from cuwheels.spec.archs import Arch
from cuwheels.spec.document import validate
from cuwheels.spec.facts import gpu_examples, minimum_driver, torch_index
from cuwheels.spec.feasibility import cuda_in_name
from cuwheels.spec.record import Record
from cuwheels.verify.tags import oldest_glibc

TOOLS = {"gcc_impl_linux-64": "gcc", "nvidia-cuda-nvcc": "nvcc", "cuda-nvcc-tools": "nvcc"}


def describe(path: Path, sha256: str, stack: str, plan: Plan | None) -> Entry:
    """`stack` is for a wheel with no record. `plan` adds what only its recipe and stack know."""
    with open_wheel(path) as wheel:
        record, binaries = read_record(wheel), wheel.binaries()
        metadata, headers = wheel.metadata_file("METADATA") or b"", wheel.headers("METADATA")
    floors = [floor for binary in binaries if (floor := binary.floor("GLIBC"))]
    floors += [str(oldest_glibc(parse_wheel_filename(path.name)[3]))] * bool(floors)
    fields = {
        "index": stack,
        "stack": stack,
        "file": path.name,
        "sha256": sha256,
        "size": path.stat().st_size,
        "metadata_sha256": hashlib.sha256(metadata).hexdigest(),
        "uploaded": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "requires_python": headers["Requires-Python"],
        "requires_torch": torch_specifier(headers.get_all("Requires-Dist", [])),
        "glibc": max(floors, key=Version, default=None),
        "gpus": _gpus(binaries, plan.stack.gpus if plan else (), record.cuda if record else None),
        "notes": plan.wheel_notes if plan and record else (),
    }
    return validate(str(path), fields | (_from_record(record, plan) if record else {}), Entry)


def index_name(record: Record, plan: Plan | None) -> str:
    """A longer tag sorts higher, so such a wheel would hide the full one in the same index."""
    parts = (Version(record.version).local or "").split(".")
    stack_end = max((n for n, part in enumerate(parts) if cuda_in_name(part)), default=len(parts))
    is_pinned = plan is not None and record.source.commit in {p.commit for p in plan.recipe.pin}
    label = "" if is_pinned and record.source.commit else record.source.label
    return "-".join(filter(None, [record.stack, label, *parts[stack_end + 1 :]]))


def _from_record(record: Record, plan: Plan | None) -> dict[str, object]:
    locked = {p.name: p.version for group in record.pypi.values() for p in group}
    locked |= {p.name: p.version for group in record.conda.values() for p in group}
    torch = locked.get("torch", record.torch.version)
    index = plan.stack.torch_index if plan else None
    if not plan and (cuda := cuda_in_name(torch)) and (version := as_version(torch)):
        index = torch_index(cuda, version.is_devrelease)
    source = record.source
    origin = f"commit {source.commit}" if source.commit else f"sdist sha256 {source.sdist_sha256}"
    return {
        "index": index_name(record, plan),
        "stack": record.stack,
        "python": record.python,
        "torch": torch,
        # A login belongs to the builder.
        "torch_index": index and without_logins(index),
        "cuda": record.cuda,
        "source": origin,
        "built_with": {"torch": record.torch.version}
        | {label: locked[name] for name, label in TOOLS.items() if name in locked},
    }


def _gpus(binaries: list[Binary], of_stack: Sequence[Arch], cuda: str | None) -> dict[str, Served]:
    with_code = [binary for binary in binaries if binary.has_device_code]
    usual = (minimum_driver(cuda) if cuda else None) or 0
    needed = compression_driver(with_code) or 0
    for_compression = needed if needed > usual else None
    served = {}
    for gpu in sorted({*gpu_examples(), *(g.gpu for g in of_stack)}) if with_code else ():
        services = [service(binary, gpu) for binary in with_code]
        first = best(services)
        has_gap = any(each.route == "none" or each.is_partial for each in services)
        is_served = first.route != "none"
        driver = first.driver if first.route == "ptx" or not is_served else for_compression
        served[str(gpu)] = Served(route=first.route, driver=driver, in_part=is_served and has_gap)
    return served
