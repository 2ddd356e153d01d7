"""The options for the cores, the memory and the caches that compilers get."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.context import Context
from cuwheels.util import parse_size

if TYPE_CHECKING:
    from cuwheels.compiler.remote.store import Remote

HOW_TO_BUILD = Group("How to build", sort_key=3)


@Parameter(name="*", group=HOW_TO_BUILD)
@dataclass(frozen=True)
class CompileFlags:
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

    def context(self, display: Display) -> Context:
        memory = None
        if self.memory:
            memory = parse_size(self.memory, "--memory")
        return Context(Cache.default(), display, self.offline, self.jobs, memory)

    def remote(self) -> "Remote | None":
        if self.no_cache or not self.remote_cache:
            return None
        from cuwheels.compiler.remote.store import open_remote  # it is slow to import

        return open_remote(self.remote_cache, self.remote_access)


DEFAULT_COMPILE_FLAGS = CompileFlags()
