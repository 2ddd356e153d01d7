"""Write a directory with only what installing the image's toolchain depends on.

    write_installer.py DIRECTORY STACK PYTHON RECIPE...

Docker keeps a layer while the files that it reads are the same. So the toolchain's layer reads
these, and not the whole of cuwheels.
"""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import install_toolchain

import cuwheels

LOADED = dict(sys.modules)  # before anything is imported that the installer does not need
SOURCE = Path(cuwheels.__file__).parents[1]


def write_code(directory):
    files = [
        Path(module.__file__) for name, module in LOADED.items() if name.startswith("cuwheels")
    ]
    for file in files:
        copy = directory / file.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    shutil.copy(install_toolchain.__file__, directory)
    owners = importlib.metadata.packages_distributions()
    used = {owner for name in LOADED if name != "cuwheels" for owner in owners.get(name, ())}
    pins = (f"{name}=={importlib.metadata.version(name)}\n" for name in sorted(used))
    (directory / "requirements.txt").write_text("".join(pins))


def write_locks(directory, stack, python, recipes):
    from cuwheels.context import Context
    from cuwheels.errors import CuwheelsError
    from cuwheels.fetch.settings import share_settings
    from cuwheels.plan.planner import Request, plan_named
    from cuwheels.plan.resolve import resolve_plan

    share_settings()
    ctx = Context()
    try:
        plans = plan_named(Request(recipes, [stack], [python] if python else []), ctx)
        if plans[0].stack.torch_recipe:
            sys.exit(f"{stack} builds its own torch. Choose a STACK that takes a released one.")
        locks = [resolve_plan(plan, ctx).locks for plan in plans]
    except CuwheelsError as error:
        sys.exit(f"{error.message} {error.fix}")
    as_json = install_toolchain.LOCKS.dump_json(locks, indent=1)
    (directory / "locks.json").write_bytes(as_json)


if __name__ == "__main__":
    directory, stack, python, *recipes = sys.argv[1:]
    write_code(Path(directory))
    write_locks(Path(directory), stack, python, recipes)
