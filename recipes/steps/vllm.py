"""Leave FlashAttention 3 out unless 9.0 is planned. Its files would be compiled for sm_75."""

import os
import re
import sys
from pathlib import Path

SETUP = Path("setup.py")
EXTENSION = re.compile(r'ext_modules\.append\(\s*CMakeExtension\(name="[\w.]+_fa3_C"\)\s*\)')

if "9.0" not in os.environ["TORCH_CUDA_ARCH_LIST"].split(";"):
    text, count = EXTENSION.subn("pass", SETUP.read_text())
    if not count:
        sys.exit("error: setup.py does not add _vllm_fa3_C. Update steps/vllm.py.")
    SETUP.write_text(text)
