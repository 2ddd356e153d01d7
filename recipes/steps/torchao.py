"""Ask the driver for the version of cuTensorMapEncodeTiled that the MXFP8 kernels are written for.

Without a version, the look-up fails with CUDA 13.2. torchao 0.18.0 asks for the same one.
"""

import re
import sys
from pathlib import Path

LOOKUP = re.compile(r'cudaGetDriverEntryPoint(\(\s*"cuTensorMapEncodeTiled",\s*&\w+,)')

changed = 0
for path in Path("torchao/csrc/cuda/mx_kernels").glob("*.cu*"):
    text, count = LOOKUP.subn(r"cudaGetDriverEntryPointByVersion\1 12000,", path.read_text())
    path.write_text(text)
    changed += count
if not changed:
    sys.exit("error: no look-up of cuTensorMapEncodeTiled. Update steps/torchao.py.")
