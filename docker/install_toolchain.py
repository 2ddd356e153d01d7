"""Install the locks beside this file into the image's cache, and at the fixed paths."""

import os
import shutil
from pathlib import Path

from pydantic import TypeAdapter

from cuwheels.context import Context
from cuwheels.envs.toolchain import Installer, install_cuda
from cuwheels.fetch.settings import share_settings
from cuwheels.model.lock import LockedToolkit, Locks

LOCKS = TypeAdapter(list[Locks])
ROOT = Path("/cuwheels")


def main():
    share_settings()
    every = LOCKS.validate_json(Path(__file__).with_name("locks.json").read_bytes())
    ctx = Context()
    installer = Installer(ctx, lambda role, host: ROOT / role)
    for locks in every:
        installer.install_all(locks)
    in_place = {
        "cuda": install_cuda(LockedToolkit.of(every[0].toolchain), ctx),
        "python": installer.python(every[0].environment("build")),
        "tools": installer.tools(every[0].toolchain),
    }
    for role, directory in in_place.items():
        shutil.copytree(directory, ROOT / role, symlinks=True, copy_function=os.link)
    (ROOT / ".image").touch()
    open_to_every_user()


def open_to_every_user():
    """Directories and lock files only, so that no ordinary user can edit a shared file."""
    for top, _, names in os.walk(ROOT):
        Path(top).chmod(0o777)
        for lock in (Path(top, name) for name in names if name.endswith(".lock")):
            lock.chmod(0o666)


if __name__ == "__main__":
    main()
