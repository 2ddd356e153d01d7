"""Adding the results of GPU kits to a listing."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cuwheels.errors import BadInput, CheckFailed
from cuwheels.model.base import Model, Sha256, validate
from cuwheels.model.listing import GpuRun, IndexEntry, Listing, PrintableText, TestedGpu
from cuwheels.plan.text_files import read_saved_text


class WheelResult(Model):
    file: PrintableText
    sha256: Sha256
    status: Literal["passed", "failed", "not run"]
    output: str = ""


class KitResult(Model):
    format: Literal[1]
    torch: str
    gpu: TestedGpu | None
    wheels: tuple[WheelResult, ...]


def read_gpu_runs(paths: Sequence[Path]) -> list[tuple[WheelResult, GpuRun]]:
    runs = []
    for path in paths:
        try:
            data = json.loads(read_saved_text(path))
        except (ValueError, RecursionError):
            raise BadInput(f"{path} is not JSON.", "Give the result.json of a GPU kit.") from None
        result = validate(str(path), data, KitResult)
        if not result.gpu:
            raise BadInput(f"{path} is from a machine with no GPU.", "Run the kit on a GPU.")
        for wheel in (wheel for wheel in result.wheels if wheel.status != "not run"):
            runs.append((wheel, GpuRun(**result.gpu.model_dump(), passed=wheel.status == "passed")))
    return runs


def with_gpu_runs(
    listing: Listing, runs: Sequence[tuple[WheelResult, GpuRun]], new: Sequence[IndexEntry]
) -> Listing:
    """A result counts only for the very bytes that ran. A later pass never replaces a failure."""
    listed = {entry.sha256 for entry in listing.wheels}
    unknown = [wheel.file for wheel, _ in runs if wheel.sha256 not in listed]
    if unknown:
        message = f"A GPU result is for {unknown[0]}, and no wheel here has its sha256."
        raise BadInput(message, "Publish the wheel that the kit was made from.")

    def extended(entry: IndexEntry) -> IndexEntry:
        added = [run for wheel, run in runs if wheel.sha256 == entry.sha256 and _counts(run, entry)]
        latest = {
            (run.name, run.driver, run.passed): run for run in (*(entry.gpu_runs or ()), *added)
        }
        failed = [run for run in latest.values() if not run.passed]
        if failed and entry in new:
            message = f"[gpu-check] {entry.file} failed its GPU check on {failed[0].name}."
            raise CheckFailed(message, "The result has its output.\nNothing was published.")
        return entry.model_copy(update={"gpu_runs": tuple(latest.values()) or None})

    return listing.model_copy(update={"wheels": tuple(map(extended, listing.wheels))})


def _counts(run: GpuRun, entry: IndexEntry) -> bool:
    """Failing on a GPU that it does not claim to serve says nothing of a wheel."""
    served = entry.gpus.get(run.capability)
    return run.passed or not served or served.route != "none"
