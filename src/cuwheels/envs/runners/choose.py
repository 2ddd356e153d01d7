"""Picking the first runner that really starts."""

import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from cuwheels.context import Context
from cuwheels.envs.runners.container import (
    ContainerRunner,
    NoImage,
    connect_engine,
    engine_programs,
    flag_choices,
)
from cuwheels.envs.runners.image import ImageRunner, is_in_image
from cuwheels.envs.runners.runner import HostRunner, Runner, RunnerName, RunnerUnavailable
from cuwheels.envs.runners.sandbox import SandboxRunner
from cuwheels.envs.toolchain import install_bubblewrap
from cuwheels.errors import BadInput, BuildFailed
from cuwheels.model.lock import Lock, Locks
from cuwheels.util import json_digest

SECONDS_BETWEEN_PULLS = 24 * 3600
_FIXES = {
    "container": "Start Docker or Podman, set CUWHEELS_BASE_IMAGE, or use --runner sandbox.",
    "sandbox": "Allow unprivileged user namespaces, or use another --runner.",
    "image": "Build the image with `nox -s image` and run cuwheels in it, or use another --runner.",
}


def start_runner(name: RunnerName, locks: Locks, ctx: Context) -> Runner:
    return _Candidates(locks.base_image, locks.toolchain, ctx).choose(name)


@dataclass(frozen=True)
class _Candidates:
    base_image: str
    toolchain: Lock
    ctx: Context

    def choose(self, name: RunnerName) -> Runner:
        remarks = []
        starters = {"container": self._container, "sandbox": self._sandbox}
        # A blocked registry can take minutes to say so, and the sandbox gives the same bytes.
        if name == "auto" and self._pull_failed_lately():
            starters = dict(reversed(starters.items()))
            remarks.append(" The container's image failed to download recently.")
        if name == "image" or is_in_image():
            starters["image"] = self._image
        for candidate, start in starters.items():
            if name not in ("auto", candidate):
                continue
            try:
                runner = start()
            except RunnerUnavailable as problem:
                if name == candidate:
                    raise BuildFailed(f"No {name} starts here: {problem}", _FIXES[name]) from None
                remarks.append(f" No {candidate}: {str(problem).rstrip('.')}.")
                continue
            if candidate == "image":  # the others are not expected to start in a container
                remarks = []
            if not runner.hides_network():
                remarks.append(" The build can use this container's network.")
            self.ctx.events.note(f"Runner: {candidate}.{''.join(remarks)}")
            return runner
        return self._host("".join(remarks))

    def _host(self, remarks: str) -> Runner:
        if not re.fullmatch(r"[\w/.+@-]+", str(self.ctx.cache.root)):
            raise BadInput(
                f"The host runner cannot work in {self.ctx.cache.root}: nvcc and build systems "
                f"misread its spaces or punctuation.{remarks}",
                "Set CUWHEELS_CACHE to a directory with a plain name.",
            )
        self.ctx.events.note(f"Runner: host.{remarks}")
        return HostRunner()

    @property
    def _failed_pull(self) -> Path:
        return self.ctx.cache.directory("tmp") / f"failed-pull-{json_digest(self.base_image)[:16]}"

    def _pull_failed_lately(self) -> bool:
        try:
            return time.time() - self._failed_pull.stat().st_mtime < SECONDS_BETWEEN_PULLS
        except FileNotFoundError:
            return False

    def _container(self) -> Runner:
        problems: dict[str, str] = {}
        for program in engine_programs():
            try:
                engine = connect_engine(program)
                engine.require_image(self.base_image, self.ctx.offline)
            except RunnerUnavailable as refusal:
                problems[program] = str(refusal)
                if isinstance(refusal, NoImage):
                    self._failed_pull.touch()
                continue
            self._failed_pull.unlink(missing_ok=True)
            for flags in flag_choices(engine):
                runner = ContainerRunner(
                    engine, self.base_image, self.ctx.cache.directory("tmp"), flags
                )
                problem = runner.why_unusable()
                if not problem:
                    return runner
                problems[program] = problem
        reasons = "; ".join(f"{Path(program).name}: {why}" for program, why in problems.items())
        raise RunnerUnavailable(reasons or "neither Docker nor Podman was found")

    def _image(self) -> Runner:
        runner = ImageRunner(self.ctx.events)
        problem = runner.why_unusable()
        if problem:
            raise RunnerUnavailable(problem)
        return runner

    def _sandbox(self) -> Runner:
        problem = None
        # AppArmor may let only the distribution's own bwrap create namespaces.
        locked = install_bubblewrap(self.toolchain, self.ctx)
        for bwrap in filter(None, [str(locked), shutil.which("bwrap")]):
            sandbox = SandboxRunner(Path(bwrap))
            problem = sandbox.why_unusable()
            if not problem:
                return sandbox
        raise RunnerUnavailable(problem)
