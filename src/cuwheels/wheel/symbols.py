"""C++ symbol names as people write them."""

import ctypes
import re
from functools import cache
from typing import Any

from cuwheels.util import first_few

TORCH_SYMBOL = re.compile(r"_Z\D*(3c10|2at|5torch|6caffe2)|aoti_torch_|torch_|THP")
# The start of the names in torch's stable C interface. The rest changes with each release.
STABLE_TORCH_PREFIXES = ("aoti_torch_", "torch_")
TORCH_LIBRARY = re.compile(r"lib(c10|torch)")
CUDA_LIBRARY = re.compile(r"lib(cu(da|blas|dnn|fft|rand|solver|sparse|pti|file)|nv|nccl|npp)")


def demangle(symbol: str) -> str:
    """Return the symbol itself if it is not C++, or if this machine has no libstdc++."""
    demangler = _demangler()
    if not symbol.startswith("_Z") or not demangler:
        return symbol
    text = demangler(symbol.encode(), None, None, None)
    if not text:
        return symbol
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))


def undefined_symbols(symbols: list[str]) -> str:
    return f"undefined symbol {first_few([demangle(symbols[0]), *symbols[1:]], 1)}"


@cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function
