"""The runner inside the build image, where nothing may be mounted.

Links to the directories would not do: gcc, nvcc and `getcwd` resolve them, and the real paths would
reach the wheel. So a job's directories are really put at the fixed paths, for one job at a time.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cuwheels.context import Events
from cuwheels.envs.runners.runner import FIXED_ROOT, HostRunner, Job, Mount
from cuwheels.util import remove_tree

MARKER = ".image"
# The image has these in place, as hard links into its cache. They stay for the user's shell.
# A cross build's target is too large to copy for each command.
TOOLCHAIN_ROLES = ("cuda", "python", "tools", "target")


def is_in_image(root: Path = FIXED_ROOT) -> bool:
    return (root / MARKER).exists()


@dataclass
class ImageRunner:
    events: Events
    root: Path = FIXED_ROOT
    name: str = "image"
    has_fixed_paths: bool = True
    cpu_seconds: float = 0

    def hides_network(self) -> bool:
        return HostRunner().hides_network()

    def container_path(self, role: str, host: Path) -> Path:
        return self.root / role

    @contextmanager
    def command(self, job: Job) -> Iterator[list[str]]:
        with ExitStack() as stack:
            stack.enter_context(self._alone())
            for mount in job.mounts:
                stack.enter_context(_moved(mount) if mount.writable else _mirrored(mount))
            yield stack.enter_context(HostRunner().command(job))

    def why_unusable(self) -> str | None:
        if not is_in_image(self.root):
            return "this is not the build image"
        if os.access(self.root, os.W_OK):
            return None
        return f"{self.root} is read-only"

    @contextmanager
    def _alone(self) -> Iterator[None]:
        lock = FileLock(self.root / ".lock", mode=0o666)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            self.events.note("Waiting for another build in this container.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


@contextmanager
def _moved(mount: Mount) -> Iterator[None]:
    remove_tree(mount.inside)  # a killed build leaves its own
    shutil.move(mount.host, mount.inside)
    try:
        yield
    finally:
        shutil.move(mount.inside, mount.host)


@contextmanager
def _mirrored(mount: Mount) -> Iterator[None]:
    _mirror(mount.host, mount.inside)
    try:
        yield
    finally:
        if mount.inside.name not in TOOLCHAIN_ROLES:
            remove_tree(mount.inside)


def _mirror(source: Path, target: Path) -> None:
    """Make the directory `target` hold what `source` does, copying only what differs."""
    target.mkdir(exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source)}
    kept = set()
    for entry in list(os.scandir(target)):
        if entry.name in wanted and _is_same(wanted[entry.name], entry):
            kept.add(entry.name)
        elif entry.is_dir(follow_symlinks=False):
            remove_tree(Path(entry))
        else:
            Path(entry).unlink()
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            _mirror(Path(entry), target / name)
        elif name in kept:
            continue
        elif entry.is_symlink() or entry.is_file():
            shutil.copy2(entry, target / name, follow_symlinks=False)
        else:  # a socket
            (target / name).symlink_to(entry)


def _is_same(one: os.DirEntry[str], other: os.DirEntry[str]) -> bool:
    """Whether `other` can stay. Two directories count as the same, whatever they hold."""
    first = one.stat(follow_symlinks=False)
    second = other.stat(follow_symlinks=False)
    if stat.S_IFMT(first.st_mode) != stat.S_IFMT(second.st_mode):
        return False
    if stat.S_ISDIR(first.st_mode) or os.path.samestat(first, second):
        return True
    if one.is_symlink():
        return Path(one).readlink() == Path(other).readlink()
    return first.st_mode == second.st_mode and filecmp.cmp(one, other, shallow=False)
