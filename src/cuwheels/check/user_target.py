"""A user's own environment, as the checks see it."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from cuwheels.check.distribution import Distribution
from cuwheels.check.loader import Library, SystemLibraries, library_at
from cuwheels.check.remedies import Setup, replacement_advice
from cuwheels.check.target_env import TargetEnv
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import ImportedTorch, ImportResult, Probe, UserEnv, output_of
from cuwheels.errors import BadInput
from cuwheels.machine import Hardware
from cuwheels.model.base import as_version


@dataclass(frozen=True, eq=False, kw_only=True)
class UserTarget(TargetEnv):
    """The user's Python and torch, on this machine's system."""

    user: UserEnv
    torch: ImportedTorch | None
    hardware: Hardware
    imports: dict[str, ImportResult] = field(default_factory=dict)
    """How each installed package imported."""

    def system_for(self, dist: Distribution) -> SystemLibraries:
        return _this_system(self.machine)

    def system_copy(self, name: str) -> Path | None:
        """Where the loader would find a library outside the environment."""
        system = _this_system(self.machine)
        paths = [Path(place, name) for place in system.library_path if place]
        paths += [library.path for library in system.find(name)]
        return next((path for path in paths if path.exists()), None)

    def fix_for(self, dist: Distribution) -> str:
        if dist.plan:
            return super().fix_for(dist)
        # If only its tags are wrong, the same version may well have another wheel that fits.
        suits = dist.is_installed or dist.installs_on(self.python, self.machine)
        return replacement_advice(dist.name, dist.version if suits else None, self.setup)

    @property
    def setup(self) -> Setup:
        """The facts that advice is made from."""
        torch = None
        with suppress(BadInput):
            torch = self.user.torch()
        version = self.user.packages.get("torch")
        if not as_version(version or ""):
            version = torch.version if torch else None
        return Setup(
            torch=version,
            cuda=torch.cuda if torch else None,
            python=self.python,
            gpus=self.hardware.gpus,
            driver=self.hardware.branch,
            executable=str(self.user.executable),
            is_elsewhere=self.hardware.is_described,
            lacks_cuda_torch=not (torch and torch.cuda),
        )


def user_target(user: UserEnv, probe: Probe, hardware: Hardware, ctx: Context) -> UserTarget:
    return UserTarget(
        ctx=ctx,
        machine=user.machine,
        python=user.python,
        site_packages=user.site_packages,
        packages=user.packages,
        interpreter=library_at(user.executable.resolve()),
        loaded=probe.loaded,
        user=user,
        torch=probe.torch,
        hardware=hardware,
    )


def _this_system(machine: str) -> SystemLibraries:
    multiarch = f"{machine}-linux-gnu"
    usual = f"/usr/lib/{multiarch}", f"/lib/{multiarch}", "/usr/lib64", "/usr/lib"

    def find(name: str) -> Iterator[Library]:
        paths = [*_ld_so_cache().get(name, []), *(Path(place, name) for place in usual)]
        return filter(None, map(library_at, paths))

    return SystemLibraries(find, os.environ.get("LD_LIBRARY_PATH", "").split(":"))


@cache
def _ld_so_cache() -> dict[str, list[Path]]:
    paths = defaultdict(list)
    ldconfig = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}")
    if ldconfig:
        listed = output_of(ldconfig, "-p")
        for name, path in re.findall(r"^\s+(\S+) .* => (.+)$", listed, re.MULTILINE):
            paths[name].append(Path(path))
    return paths
