"""GPUs by compute capability, and the drivers that PTX needs."""

from cuwheels.spec.archs import Arch

GPU_EXAMPLES = {
    Arch(7, 0): "V100",
    Arch(7, 5): "T4, RTX 20",
    Arch(8, 0): "A100",
    Arch(8, 6): "RTX 30, A10, A40",
    Arch(8, 9): "RTX 40, L4, L40",
    Arch(9, 0): "H100, H200",
    Arch(10, 0): "B200",
    Arch(10, 3): "B300",
    Arch(12, 0): "RTX 50, RTX PRO 6000",
    Arch(12, 1): "GB10",
}

# A driver compiles PTX up to the ISA version of the toolkit that it was released with.
# The branches are those of the CUDA Toolkit release notes.
_DRIVER_FOR_ISA = {
    (8, 0): 525,  # CUDA 12.0
    (8, 1): 530,
    (8, 2): 535,
    (8, 3): 545,
    (8, 4): 550,
    (8, 5): 555,  # CUDA 12.5 and 12.6
    (8, 7): 570,  # CUDA 12.8
    (8, 8): 575,
    (9, 0): 580,  # CUDA 13.0
    (9, 1): 590,
    (9, 2): 595,
    (9, 3): 610,
    (9, 4): 615,
}


def driver_for_ptx(isa: tuple[int, int]) -> int | None:
    """None for PTX that is newer than this table."""
    return next((driver for known, driver in _DRIVER_FOR_ISA.items() if known >= isa), None)
