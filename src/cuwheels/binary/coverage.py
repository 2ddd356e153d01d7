"""Which GPUs a binary's device code serves, and by what route."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from cuwheels.binary.elf import Binary
from cuwheels.binary.fatbin import Fatbin
from cuwheels.spec.archs import Arch
from cuwheels.spec.facts import driver_for_ptx, driver_for_toolkit

FIRST_CUDA_WITH_ZSTD = "12.4"
Route = Literal["native", "compatible", "ptx", "none"]
_BEST_FIRST: tuple[Route, ...] = ("native", "compatible", "ptx", "none")


@dataclass(frozen=True)
class Service:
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


def service(binary: Binary, gpu: Arch) -> Service:
    """The route is the best of any fatbin."""
    routes = [_service(fatbin, gpu).route for fatbin in binary.fatbins_with_code]
    judged = binary.fatbins_with_code or binary.fatbins
    cubins = frozenset(target for fatbin in judged for target in fatbin.cubins)
    ptx = dict(sorted(item for fatbin in judged for item in fatbin.ptx.items()))
    whole = _service(Fatbin(cubins, ptx), gpu)
    return replace(whole, lacking=routes.count("none"), by_ptx=routes.count("ptx"))


def ptx_driver(binary: Binary, gpu: Arch) -> int | None:
    """The oldest driver for all its fatbins that serve the GPU only by PTX, if that is known."""
    services = (_service(fatbin, gpu) for fatbin in binary.fatbins_with_code or binary.fatbins)
    drivers = [each.driver for each in services if each.route == "ptx"]
    return max(filter(None, drivers)) if drivers and all(drivers) else None


def compression_driver(binaries: Iterable[Binary]) -> int | None:
    """nvcc's --compress-mode writes zstd, which older drivers cannot unpack."""
    has_zstd = any(fatbin.has_zstd for binary in binaries for fatbin in binary.fatbins)
    return driver_for_toolkit(FIRST_CUDA_WITH_ZSTD) if has_zstd else None


def best(services: Iterable[Service]) -> Service:
    return min(
        services, key=lambda s: (_BEST_FIRST.index(s.route), s.lacking), default=Service("none")
    )


def _service(fatbin: Fatbin, gpu: Arch) -> Service:
    if cubin := max((t for t in fatbin.cubins if t.cubin_runs_on(gpu)), default=None):
        return Service("native" if cubin.gpu == gpu else "compatible", cubin.sm)
    if ptx := max((t for t in fatbin.ptx if t.ptx_runs_on(gpu)), default=None):
        return Service("ptx", ptx.compute, driver_for_ptx(fatbin.ptx[ptx]))
    return Service("none")
