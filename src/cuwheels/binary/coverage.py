"""Which GPUs a binary's device code serves, and by what route."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cuwheels.binary.elf import Binary
from cuwheels.spec.archs import Arch
from cuwheels.spec.facts import driver_for_ptx

Route = Literal["native", "compatible", "ptx", "none"]
_BEST_FIRST: tuple[Route, ...] = ("native", "compatible", "ptx", "none")


@dataclass(frozen=True)
class Service:
    route: Route
    target: str | None = None
    driver: int | None = None
    """For PTX, the oldest driver branch that can compile it, if that is known."""


def service(binary: Binary, gpu: Arch) -> Service:
    if cubin := max((t for t in binary.cubins if t.cubin_runs_on(gpu)), default=None):
        return Service("native" if cubin.gpu == gpu else "compatible", cubin.sm)
    if ptx := max((t for t in binary.ptx if t.ptx_runs_on(gpu)), default=None):
        return Service("ptx", ptx.compute, driver_for_ptx(binary.ptx[ptx]))
    return Service("none")


def best(services: Iterable[Service]) -> Service:
    return min(services, key=lambda s: _BEST_FIRST.index(s.route), default=Service("none"))
