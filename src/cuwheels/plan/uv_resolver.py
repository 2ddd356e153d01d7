"""Asking uv what a set of requirements installs, sdists included, with no package's code run."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cuwheels.context import Context
from cuwheels.fetch.pypi import run_uv
from cuwheels.fetch.stand_in import stand_in_python
from cuwheels.model.platforms import Platform
from cuwheels.model.pylock import ResolvedPackage, packages_in
from cuwheels.model.tags import python_number
from cuwheels.plan.mirror import NO_MIRROR, Mirror

BACKEND = "cuwheels.plan.source_tree.metadata_backend"
# So that a wheel for a later glibc is not taken for a missing one.
LATEST_GLIBC = "2_39"
# These would turn uv away from our copy, let a stale lock pass, or put a package on Python's path.
UNSET_VARIABLES = ("UV_PROJECT", "UV_WORKING_DIR", "UV_FROZEN", "UV_LOCKED", "PYTHONPATH")


@dataclass(frozen=True)
class Resolver:
    python: str
    platform: Platform
    interpreter: Path
    ctx: Context

    def run(
        self,
        words: Sequence[str],
        directory: Path | None = None,
        text: str = "",
        variables: Mapping[str, str] = {},
    ) -> str:
        """Run a command of uv that resolves, with the user's own settings."""
        options = ["--python", str(self.interpreter), "--no-build-isolation"]
        ours = {
            **dict.fromkeys(UNSET_VARIABLES),
            # The metadata that our backend answers must not reach a cache that installs.
            "UV_CACHE_DIR": str(self.ctx.cache.directory("uv-projects").resolve()),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_NO_GITHUB_FAST_PATH": "1",  # it would pass by a mirror that git is set to use
            "GIT_TERMINAL_PROMPT": "0",
        }
        command = [*words[1:], *options]
        return run_uv(command, self.ctx, text, words[0], False, directory, {**ours, **variables})

    def compile(
        self,
        arguments: Sequence[str],
        directory: Path | None = None,
        text: str = "",
        mirror: Mirror = NO_MIRROR,
    ) -> list[ResolvedPackage]:
        """Resolve files of requirements, or with "-" the text."""
        directory = directory or self.ctx.cache.directory("tmp")
        platform = f"{self.platform.machine}-manylinux_{LATEST_GLIBC}"
        options = ["--python-version", python_number(self.python), "--python-platform", platform]
        words = ["pip", "compile", *arguments, "--format", "pylock.toml", *options]
        pylock = mirror.with_original_paths(self.run(words, mirror.path(directory), text))
        return packages_in(tomllib.loads(pylock), directory, self.python, self.platform)


@contextmanager
def resolver_for(
    python: str, platform: Platform, ctx: Context, patch: str = ""
) -> Iterator[Resolver]:
    """`patch` is the whole version of that Python, if it matters."""
    with stand_in_python(patch or python, ctx, BACKEND) as interpreter:
        yield Resolver(python, platform, interpreter, ctx)
