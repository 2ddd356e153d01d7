"""Comparing the kernels of two builds of one package, by their names and sizes."""

import re
from collections import Counter, defaultdict

from cuwheels.wheel import elf
from cuwheels.wheel.archive import open_wheel
from cuwheels.wheel.diff import machine_code
from cuwheels.wheel.symbols import demangle

# Another nvcc changes a kernel's size by a few percent, and a stub has a sixtieth of it.
LARGEST_RATIO = 1.5
# Code is padded, so a small kernel can grow by this many bytes for one more instruction.
PADDING = 256
# What differs between builds: namespaces named after a file's path, or CUB's version and targets.
# In a symbol, each comes after its length.
VARYING = re.compile(r"(1?\d\d)(?=_GLOBAL__N_|_INTERNAL_|(CUB|THRUST|_V)_\d+_SM_)")


def kernel_sizes(path):
    """By library and target, the size of each kernel. Of several with one name, the largest."""
    sizes = defaultdict(dict)
    with open_wheel(path) as wheel:
        for member in filter(re.compile(r"\.so($|\.)").search, wheel.names):
            library = re.sub(r"\.(cpython-[^.]+|abi3)\.so", ".so", member)
            with wheel.unpacked(member) as file:
                for target, symbol, code in machine_code(file) if elf.is_elf(file) else ():
                    kernels = sizes[library, target]
                    name = stable_name(symbol)
                    kernels[name] = max(len(code), kernels.get(name, 0))
    return sizes


def stable_name(symbol):
    """It edits the symbol itself, since CUTLASS's are too long to be demangled."""
    while found := VARYING.search(symbol):
        end = found.end() + int(found[1])
        symbol = f"{symbol[: found.start()]}1_{symbol[end:]}"
    return demangle(symbol)


def kernel_differences(ours, theirs):
    """Return how many kernels both have for each target, and a line for each difference."""
    counts = Counter()
    lines = []
    for library, target in sorted(ours.keys() & theirs.keys()):
        mine = ours[library, target]
        upstream = theirs[library, target]
        counts[target] += len(mine.keys() & upstream.keys())
        for name in sorted(mine.keys() | upstream.keys()):
            problem = _problem(mine.get(name), upstream.get(name))
            if problem:
                lines.append(f"{problem}: {name} in {library}, for {target}")
    return counts, lines


def _problem(mine, upstream):
    if mine is None or upstream is None:
        return "only upstream" if mine is None else "only ours"
    if max(mine, upstream) > LARGEST_RATIO * min(mine, upstream) + PADDING:
        return f"{mine} bytes, and upstream's {upstream}"
    return None
