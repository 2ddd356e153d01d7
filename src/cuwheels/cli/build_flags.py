"""The options that say what to build, and how."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, validators

from cuwheels.build import BuildOptions
from cuwheels.cache import Cache
from cuwheels.catalog import DEFAULT_STACK
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.compiler.remote import open_remote
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.model.facts import driver_branch
from cuwheels.planner import Request
from cuwheels.platforms import DEFAULT_PLATFORM, parse_platforms
from cuwheels.units import parse_size
from cuwheels.userenv.environment import read_user_env


@Parameter(name="*", group=Group("What to build", sort_key=1))
@dataclass(frozen=True)
class PlanFlags:
    stack: Annotated[
        tuple[str, ...],
        Parameter(
            help=f"A stack's name or file, or newest; repeat for more. Default: {DEFAULT_STACK}.",
            env_var="CUWHEELS_STACK",
        ),
    ] = ()
    python: Annotated[
        tuple[str, ...],
        Parameter(help="Python versions, such as 3.12,3.13. By default, the stack's first."),
    ] = ()
    platform: options.PlatformsOption = ()
    archs: options.ArchsOption = None
    variant: Annotated[str, Parameter(help="A named trim or extension of the recipe.")] = ""
    ref: options.RefOption = None
    source: Annotated[Path | None, Parameter(help="Build this local tree, as it is now.")] = None
    env: Annotated[
        str | None,
        Parameter(
            help="Build for the torch and Python of this interpreter, and for this machine's GPUs."
        ),
    ] = None
    driver: Annotated[
        str | None, Parameter(help="The oldest driver to run on, such as 550. It picks the CUDA.")
    ] = None
    build_number: Annotated[
        int,
        Parameter(
            help="Lets a rebuild stand beside a published wheel of the same version.",
            validator=validators.Number(gte=0),
        ),
    ] = 0

    def request(self, recipes: Sequence[str], reads_variable: bool = True) -> Request:
        platforms = parse_platforms(self.platform)
        if self.env and platforms != [DEFAULT_PLATFORM]:
            fix = "Leave out --platform, or else --env, --install and --quick."
            raise BadInput(f"{self.env} runs on {DEFAULT_PLATFORM.name}.", fix)
        return Request(
            recipes,
            self.stack,
            self.python,
            self.archs,
            os.environ.get("TORCH_CUDA_ARCH_LIST") if reads_variable else None,
            self.variant,
            self.ref,
            self.source,
            read_user_env(self.env) if self.env else None,
            self.build_number,
            driver_branch(self.driver) if self.driver else None,
            platforms,
        )


@Parameter(name="*", group=Group("How to build", sort_key=2))
@dataclass(frozen=True)
class BuildFlags:
    out: Annotated[
        Path | None,
        Parameter(
            help="Wheels go in a directory per stack here. Default: dist, or DIR/wheelhouse."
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
        memory = parse_size(self.memory, "--memory") if self.memory else None
        return Context(Cache.default(), display, self.offline, self.jobs, memory)

    def build_options(self, request: Request) -> BuildOptions:
        remote = None
        if self.remote_cache and not self.no_cache:
            remote = open_remote(self.remote_cache, self.remote_access, request.is_pinned)
        return BuildOptions(
            self.out or Path("dist"),
            self.runner,
            not self.no_cache,
            remote=remote,
            cluster=self.cluster,
        )


DEFAULT_PLAN_FLAGS, DEFAULT_BUILD_FLAGS = PlanFlags(), BuildFlags()
