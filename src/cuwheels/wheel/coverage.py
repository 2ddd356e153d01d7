"""Which GPUs a binary's device code serves, and by what route."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cuwheels.model.arch import Arch, Route, code_for
from cuwheels.model.facts import driver_for_ptx, driver_for_toolkit, minimum_driver
from cuwheels.wheel.elf import Binary
from cuwheels.wheel.fatbin import Fatbin

FIRST_CUDA_WITH_ZSTD = "12.4"
_BEST_FIRST: tuple[Route, ...] = ("native", "compatible", "ptx", "none")


@dataclass(frozen=True)
class Coverage:
    route: Route
    target: str | None = None
    driver: int | None = None
    """For PTX, the oldest driver branch that can compile it, if that is known."""
    lacking: int = 0
    """How many of the binary's fatbins have nothing for the GPU."""
    by_ptx: int = 0
    """How many have only PTX for it."""

    @property
    def is_partial(self) -> bool:
        return self.route != "none" and self.lacking > 0


def coverage_of(binary: Binary, gpu: Arch) -> Coverage:
    """How a binary serves a GPU. The route is the best that any of its fatbins has."""
    routes = [_fatbin_coverage(fatbin, gpu).route for fatbin in binary.fatbins_with_code]
    judged = binary.fatbins_with_code or binary.fatbins
    cubins = frozenset(target for fatbin in judged for target in fatbin.cubins)
    ptx = dict(sorted(item for fatbin in judged for item in fatbin.ptx.items()))
    whole = _fatbin_coverage(Fatbin(cubins, ptx), gpu)
    return replace(whole, lacking=routes.count("none"), by_ptx=routes.count("ptx"))


def ptx_driver(binary: Binary, gpu: Arch) -> int | None:
    """The oldest driver for all its fatbins that serve the GPU only by PTX, if that is known."""
    coverages = (
        _fatbin_coverage(fatbin, gpu) for fatbin in binary.fatbins_with_code or binary.fatbins
    )
    drivers = [each.driver for each in coverages if each.route == "ptx"]
    return max(filter(None, drivers)) if drivers and all(drivers) else None


def compression_driver(binaries: Iterable[Binary], cuda: str | None = None) -> int | None:
    """The driver that zstd kernels (nvcc's --compress-mode) need, if `cuda` does not need it."""
    if not any(fatbin.has_zstd for binary in binaries for fatbin in binary.fatbins):
        return None
    needed = driver_for_toolkit(FIRST_CUDA_WITH_ZSTD) or 0
    return None if cuda and needed <= (minimum_driver(cuda) or 0) else needed


def best_coverage(binaries: Iterable[Binary], gpu: Arch) -> Coverage:
    """How a wheel serves a GPU: by the binary that serves it best."""
    each = (coverage_of(binary, gpu) for binary in binaries)
    return min(
        each, key=lambda c: (_BEST_FIRST.index(c.route), c.lacking), default=Coverage("none")
    )


def _fatbin_coverage(fatbin: Fatbin, gpu: Arch) -> Coverage:
    route, target = code_for(gpu, fatbin.cubins, fatbin.ptx)
    if target and route == "ptx":
        return Coverage(route, target.compute, driver_for_ptx(fatbin.ptx[target]))
    return Coverage(route, target.sm if target else None)
