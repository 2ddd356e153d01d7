"""The options that say how to build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from cuwheels.cli import options
from cuwheels.compile.remote import Remote
from cuwheels.pipeline.build import Options
from cuwheels.stores import open_store


@Parameter(name="*")
@dataclass(frozen=True)
class How:
    out: Annotated[Path, Parameter(help="Wheels go in a folder per stack here.")] = Path("dist")
    runner: options.RunnerOption = "auto"
    jobs: options.JobsOption = None
    memory: options.MemoryOption = None
    offline: options.OfflineOption = False
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False
    remote_cache: Annotated[
        str | None,
        Parameter(
            help="Share compiled steps through this folder or s3://BUCKET/PREFIX.",
            env_var="CUWHEELS_REMOTE_CACHE",
        ),
    ] = None
    remote_access: Annotated[
        Literal["read", "write"] | None,
        Parameter(
            help="By default write, but read with --ref or --source.",
            env_var="CUWHEELS_REMOTE_ACCESS",
        ),
    ] = None
    cluster: Annotated[
        str | None, Parameter(help="Send steps to the Dask scheduler at this address.")
    ] = None
    time_limit: Annotated[
        str | None, Parameter(help="Stop within this time, such as 5h30m, with the work saved.")
    ] = None

    def for_pipeline(self, is_pinned_source: bool = True) -> Options:
        """Whoever writes to a shared cache is trusted, and a stranger's commit is not."""
        remote = None
        if self.remote_cache and not self.no_cache:
            writable = self.remote_access == "write" if self.remote_access else is_pinned_source
            remote = Remote(self.remote_cache, open_store(self.remote_cache), writable)
        limits = options.make_limits(self.jobs, self.memory)
        return Options(
            self.out, limits, self.runner, not self.no_cache, remote=remote, cluster=self.cluster
        )


AS_USUAL = How()
