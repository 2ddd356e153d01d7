"""The options that say how to build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from cuwheels.build.options import BuildOptions
from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.compiler.remote.store import open_remote
from cuwheels.context import Context
from cuwheels.util import parse_size


@Parameter(name="*", group=Group("How to build", sort_key=3))
@dataclass(frozen=True)
class BuildFlags:
    out: Annotated[
        Path | None,
        Parameter(
            help="Where wheels go, in a directory for each stack. "
            "Default: dist, or the --project's wheelhouse."
        ),
    ] = None
    runner: options.RunnerOption = "auto"
    jobs: options.JobsOption = None
    memory: options.MemoryOption = None
    offline: options.OfflineOption = False
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False
    remote_cache: Annotated[
        str | None,
        Parameter(
            help="Share compiled steps through this directory or s3://BUCKET/PREFIX, or read "
            "published ones from an https://, hf:// or github:// address.",
            env_var="CUWHEELS_REMOTE_CACHE",
        ),
    ] = None
    remote_access: Annotated[
        Literal["read", "write"] | None,
        Parameter(
            help="By default write, but read for a source that no recipe pins.",
            env_var="CUWHEELS_REMOTE_ACCESS",
        ),
    ] = None
    cluster: Annotated[
        str | None, Parameter(help="Send steps to the Dask scheduler at this address.")
    ] = None
    time_limit: Annotated[
        str | None, Parameter(help="Stop within this time, such as 5h30m, with the work saved.")
    ] = None

    def context(self, display: Display) -> Context:
        memory = None
        if self.memory:
            memory = parse_size(self.memory, "--memory")
        return Context(Cache.default(), display, self.offline, self.jobs, memory)

    def build_options(self) -> BuildOptions:
        remote = None
        if self.remote_cache and not self.no_cache:
            remote = open_remote(self.remote_cache, self.remote_access)
        return BuildOptions(
            self.out or Path("dist"),
            self.runner,
            not self.no_cache,
            remote=remote,
            cluster=self.cluster,
        )


DEFAULT_BUILD_FLAGS = BuildFlags()
