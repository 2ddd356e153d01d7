"""How to build: the settings of a command, and the modes of the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuwheels.build.sharding import Shard
from cuwheels.compiler.remote.store import Remote
from cuwheels.envs.runners.runner import RunnerName
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.errors import CuwheelsError


@dataclass(frozen=True)
class Mode:
    """Which parts of the pipeline run."""

    name: str
    probes: bool = True
    """Test the toolchain on a small kernel first."""
    has_kernels: bool = True
    """Without kernels, nvcc only checks the device code, and no other machine is used."""
    finishes: bool = True
    """Turn upstream's wheels into ours."""
    checks: bool = True


REAL = Mode("real")
REHEARSAL = Mode("rehearsal", has_kernels=False)
QUICK = Mode("quick", probes=False, checks=False)
SHARD = Mode("shard", finishes=False, checks=False)


@dataclass(frozen=True)
class BuildOptions:
    """None of these changes a wheel's bytes."""

    out: Path = Path("dist")
    runner: RunnerName = "auto"
    use_cache: bool = True
    reproducible_only: bool = False
    pinned_only: bool = False
    remote: Remote | None = None
    cluster: str | None = None
    """The address of a Dask scheduler."""
    mode: Mode = REAL
    sample: int | None = None
    """How many files of each kind a rehearsal compiles, if not all."""
    shard: Shard | None = None
    user: UserEnv | None = None
    """If given, each wheel is also checked with this environment's torch."""
    install: bool = False
    """Then install it there."""
    on_failure: Callable[[Workspace, CuwheelsError], None] | None = None
    """Called while the files of a failed build are still there."""


def mode_for(rehearse: bool, quick: bool, shard: Shard | None) -> Mode:
    if rehearse:
        return REHEARSAL
    if quick:
        return QUICK
    return SHARD if shard else REAL
