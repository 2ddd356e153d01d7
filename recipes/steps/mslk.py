"""Change a few lines of setup.py. This is no patch, since their context at the tag is unknown."""

import re
import sys
from pathlib import Path

CHANGES = {
    # It accepts only an nvcc of exactly torch's CUDA version, and else fails at the very end.
    r" and minor == minor_nvcc\b": "",
    # It replaces the number of jobs by half the cores.
    r'os\.environ\["CMAKE_BUILD_PARALLEL_LEVEL"\] = .*': "pass",
    # Later revisions read these variables themselves, but the pinned one may not.
    r"\bbuild\.package_name\(\)": 'os.environ["MSLK_PACKAGE_NAME"]',
    r"\bbuild\.package_version\(\)": 'os.environ["MSLK_VERSION_OVERRIDE"]',
}
# The recipe passes these.
NAMES = ("--build-variant", "--nvml_lib_path", "--nccl_lib_path", "CUDA_BIN_PATH")

setup = Path("setup.py")
text = setup.read_text()
missing = [name for name in NAMES if name not in text]
for pattern, replacement in CHANGES.items():
    text, count = re.subn(pattern, replacement, text)
    if not count:
        missing.append(pattern)
if missing:
    sys.exit(
        f"error: setup.py has no match for {', '.join(missing)}. "
        "Update steps/mslk.py for this version of MSLK."
    )
setup.write_text(text)
