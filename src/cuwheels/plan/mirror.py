"""A copy of a project for uv to work in, made of links but for the files that differ."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cuwheels.context import Context
from cuwheels.errors import CuwheelsError


@dataclass(frozen=True)
class Mirror:
    top: Path
    """It stands for the root of the file system, so that a path such as ../other holds."""

    def path(self, original: Path) -> Path:
        return self.top / original.relative_to("/")

    def write(self, original: Path, text: str) -> None:
        self.path(original).unlink(missing_ok=True)
        self.path(original).write_text(text, encoding="utf-8", errors="surrogateescape")

    def with_original_paths(self, text: str) -> str:
        return text.replace(f"{self.top}/".replace("//", "/"), "/")


NO_MIRROR = Mirror(Path("/"))


@contextmanager
def mirrored(directories: Iterable[Path], ctx: Context) -> Iterator[Mirror]:
    """Yield a mirror in which files of these directories can be replaced."""
    real = {each for directory in directories for each in (directory, *directory.parents)}
    with tempfile.TemporaryDirectory(dir=ctx.cache.directory("tmp")) as top:
        mirror = Mirror(Path(top).resolve())
        for directory in sorted(real):
            mirror.path(directory).mkdir(exist_ok=True)
            with suppress(PermissionError):
                for entry in set(directory.iterdir()) - real:
                    mirror.path(entry).symlink_to(entry)
        try:
            yield mirror
        except CuwheelsError as error:
            error.message = mirror.with_original_paths(error.message)
            error.args = (error.message,)
            raise
