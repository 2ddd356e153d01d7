"""Run a recipe's GPU check: `python run_gpu_script.py SCRIPT DIRECTORY FILES VERDICT`.

The wheel is installed in DIRECTORY, and FILES is a JSON list of its code. An exit code of 0 alone
proves nothing, so VERDICT is written only if the script ran to its end and really loaded that code.
This runs in the wheel's own environment, and so may import only the standard library.
"""

import json
import runpy
import sys
from pathlib import Path

NOT_RUN = 77


def loaded_files() -> set[Path]:
    """Every module that was imported, and every library that is mapped."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    names = [line.split(maxsplit=5)[-1] for line in lines]
    modules = (getattr(each, "__dict__", {}) for each in list(sys.modules.values()))
    names += [str(module.get("__file__")) for module in modules]
    return {Path(name).resolve() for name in set(names) if name.startswith("/")}


def main() -> None:
    script, directory, listing, verdict = sys.argv[1:]
    if sys.flags.optimize:
        print("Python runs with its assertions switched off.")
        sys.exit(NOT_RUN)
    sys.argv = [script]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    wheels_code = {
        Path(directory, name).resolve() for name in json.loads(Path(listing).read_text())
    }
    if not wheels_code & loaded_files():
        print("The check never loaded the wheel's code in its own process.")
        sys.exit(NOT_RUN)
    Path(verdict).write_text("passed")


if __name__ == "__main__":
    main()
