"""Which GPUs a binary's device code serves, and by what route."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from cuwheels.model.arch import Arch, Route, code_for
from cuwheels.model.facts import (
    Miscompile,
    driver_for_ptx,
    driver_for_toolkit,
    minimum_driver,
    miscompiles_of_ptxas,
)
from cuwheels.wheel.device_code import DeviceCode
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.fatbin import Fatbin

FIRST_CUDA_WITH_ZSTD = "12.4"
_BEST_FIRST = ("native", "compatible", "ptx", "unknown", "none")


@dataclass(frozen=True)
class Coverage:
    route: Route | Literal["unknown"]
    """It is unknown if only entries that cannot be read might serve the GPU."""
    target: str | None = None
    driver: int | None = None
    """For PTX, the oldest driver branch that can compile it, if that is known."""
    lacking: int = 0
    """How many of the binary's fatbins have nothing for the GPU."""
    by_ptx: int = 0
    """How many have only PTX for it."""
    stubs: tuple[str, ...] = ()
    """Kernels that are meant for the GPU, and have no body in the code that the driver picks."""
    has_only_stubs: bool = False
    """The driver would accept the binary, but none of its kernels has a body for the GPU."""

    @property
    def is_served(self) -> bool:
        return self.route not in ("none", "unknown")

    @property
    def is_partial(self) -> bool:
        return self.is_served and self.lacking > 0


def coverage_of(binary: Binary, gpu: Arch) -> Coverage:
    """How a binary serves a GPU. It does not if its kernels would compute nothing there."""
    found = loadable_code(binary, gpu)
    for fatbin in binary.fatbins:
        if _stubs(fatbin, gpu):
            stubs = tuple(name for each in binary.fatbins for name in _stubs(each, gpu))
            return Coverage("none", _fatbin_coverage(fatbin, gpu).target, stubs=stubs)
    picked = (_picked_code(fatbin, gpu) for fatbin in binary.fatbins)
    if any(code and code.bodies for code in picked):
        return found
    if not all(fatbin.is_readable for fatbin in binary.fatbins):
        return Coverage("unknown")
    if found.is_served and binary.has_kernels:
        return Coverage("none", found.target, has_only_stubs=True)
    return found


def loadable_code(binary: Binary, gpu: Arch) -> Coverage:
    """What the driver would accept, whatever its kernels hold: the best route of any fatbin."""
    routes = [_fatbin_coverage(fatbin, gpu).route for fatbin in binary.fatbins_with_code]
    fatbins = binary.fatbins_with_code or binary.fatbins
    cubins = frozenset(target for fatbin in fatbins for target in fatbin.cubins)
    ptx = dict(sorted(item for fatbin in fatbins for item in fatbin.ptx.items()))
    whole = _fatbin_coverage(Fatbin(cubins, ptx, unknown_entries=binary.unknown_entries), gpu)
    return replace(whole, lacking=routes.count("none"), by_ptx=routes.count("ptx"))


def ptx_driver(binary: Binary, gpu: Arch) -> int | None:
    """The oldest driver for all its fatbins that serve the GPU only by PTX, if that is known."""
    coverages = (
        _fatbin_coverage(fatbin, gpu) for fatbin in binary.fatbins_with_code or binary.fatbins
    )
    drivers = [each.driver for each in coverages if each.route == "ptx"]
    if drivers and all(drivers):
        return max(filter(None, drivers))
    return None


def compression_driver(binaries: Iterable[Binary], cuda: str | None = None) -> int | None:
    """The driver that zstd kernels (nvcc's --compress-mode) need, if `cuda` does not need it."""
    if not any(fatbin.has_zstd for binary in binaries for fatbin in binary.fatbins):
        return None
    needed = driver_for_toolkit(FIRST_CUDA_WITH_ZSTD) or 0
    if cuda and needed <= (minimum_driver(cuda) or 0):
        return None
    return needed


def best_coverage(binaries: Iterable[Binary], gpu: Arch) -> Coverage:
    """How a wheel serves a GPU: by its best binary, unless another would compute nothing there."""

    def order(coverage: Coverage) -> tuple[bool, int, int]:
        return not coverage.stubs, _BEST_FIRST.index(coverage.route), coverage.lacking

    return min((coverage_of(each, gpu) for each in binaries), key=order, default=Coverage("none"))


def miscompiles_in(binaries: Iterable[Binary], gpus: Iterable[Arch] = ()) -> dict[Miscompile, str]:
    """The known faults of the compilers that made the cubins, each with that compiler's version.

    With `gpus`, only the cubins that run on one of them count.
    """
    wanted = list(gpus)
    made_by = {
        (target, code.compiler)
        for binary in binaries
        for fatbin in binary.fatbins
        for target in fatbin.cubins
        if (code := fatbin.code.get(target.sm)) and code.bodies and code.compiler
        if not wanted or any(map(target.cubin_runs_on, wanted))
    }
    return {
        fault: version
        for target, version in sorted(made_by)
        for fault in miscompiles_of_ptxas(version, target)
    }


def _fatbin_coverage(fatbin: Fatbin, gpu: Arch) -> Coverage:
    route, target = code_for(gpu, fatbin.cubins, fatbin.ptx)
    if target is None:
        return Coverage("unknown" if fatbin.unknown_entries else "none")
    if route == "ptx":
        return Coverage(route, target.compute, driver_for_ptx(fatbin.ptx[target]))
    return Coverage(route, target.sm)


def _picked_code(fatbin: Fatbin, gpu: Arch) -> DeviceCode | None:
    """PTX is judged by the cubin of the same target if there is one, since that shows more."""
    name = _fatbin_coverage(fatbin, gpu).target or ""
    return fatbin.code.get(name.replace("compute_", "sm_")) or fatbin.code.get(name)


def _stubs(fatbin: Fatbin, gpu: Arch) -> list[str]:
    picked = _picked_code(fatbin, gpu)
    if picked is None or not fatbin.is_readable:
        return []
    meant = {
        name
        for code in fatbin.code.values()
        for name, generation in code.meant_for.items()
        if generation.cubin_runs_on(gpu)
    }
    return sorted(name for name in meant if name in picked.stubs or name not in picked.meant_for)
