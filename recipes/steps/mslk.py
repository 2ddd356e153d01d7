"""Change two lines of setup.py. This is no patch, since their context at the tag is unknown."""

import re
from pathlib import Path

CHANGES = {
    # It accepts only an nvcc of exactly torch's CUDA version, and else fails at the very end.
    r" and minor == minor_nvcc\b": "",
    # It replaces the number of jobs by half the cores.
    r'os\.environ\["CMAKE_BUILD_PARALLEL_LEVEL"\] = .*': "pass",
}

setup = Path("setup.py")
text = setup.read_text()
for pattern, replacement in CHANGES.items():
    text, count = re.subn(pattern, replacement, text)
    print(f"setup.py: {count} changes for {pattern}")
setup.write_text(text)
