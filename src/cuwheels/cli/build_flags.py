"""The options that say how to build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cuwheels.build.options import BuildOptions
from cuwheels.cli import options
from cuwheels.cli.compile_flags import HOW_TO_BUILD, CompileFlags


@Parameter(name="*", group=HOW_TO_BUILD)
@dataclass(frozen=True)
class BuildFlags(CompileFlags):
    out: Annotated[
        Path | None,
        Parameter(
            help="Where wheels go, in a directory for each stack. "
            "Default: dist, or the --project's wheelhouse."
        ),
    ] = None
    runner: options.RunnerOption = "auto"
    cluster: Annotated[
        str | None, Parameter(help="Send steps to the Dask scheduler at this address.")
    ] = None
    time_limit: Annotated[
        str | None, Parameter(help="Stop within this time, such as 5h30m, with the work saved.")
    ] = None

    def build_options(self) -> BuildOptions:
        return BuildOptions(
            self.out or Path("dist"),
            self.runner,
            not self.no_cache,
            remote=self.remote(),
            cluster=self.cluster,
        )


DEFAULT_BUILD_FLAGS = BuildFlags()
