"""Picking the first runner that really starts."""

import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.errors import BadInput, BuildFailed
from cuwheels.events import Events
from cuwheels.files import json_digest
from cuwheels.run.container import ContainerRunner, flag_choices
from cuwheels.run.engine import NoImage, Unusable, connect, engine_programs
from cuwheels.run.host import HostRunner
from cuwheels.run.runner import Runner, RunnerName
from cuwheels.run.sandbox import SandboxRunner

SECONDS_BETWEEN_PULLS = 24 * 3600
_FIXES = {
    "container": "Start Docker or Podman, set CUWHEELS_BASE_IMAGE, or use --runner sandbox.",
    "sandbox": "Allow unprivileged user namespaces, or use another --runner.",
}


@dataclass(frozen=True)
class Runners:
    base_image: str
    locked_bwrap: Callable[[], Path]
    cache: Cache

    def choose(self, name: RunnerName, events: Events) -> Runner:
        reasons, starts = [], {"container": self._container, "sandbox": self._sandbox}
        # A blocked registry can take minutes to say so, and the sandbox gives the same bytes.
        if name == "auto" and self._pull_failed_lately():
            starts = dict(reversed(starts.items()))
            reasons.append(" The container comes second, since its image lately failed to arrive.")
        for candidate, start in starts.items():
            if name not in ("auto", candidate):
                continue
            try:
                runner = start()
            except Unusable as problem:
                if name == candidate:
                    raise BuildFailed(f"No {name} starts here: {problem}", _FIXES[name]) from None
                reasons.append(f" No {candidate}: {str(problem).rstrip('.')}.")
            else:
                events.note(f"Runner: {candidate}.{''.join(reasons)}")
                return runner
        if not re.fullmatch(r"[\w/.+@-]+", str(self.cache.root)):
            raise BadInput(
                f"The host runner cannot work in {self.cache.root}: nvcc and build systems "
                f"misread its spaces or signs.{''.join(reasons)}",
                "Set CUWHEELS_CACHE to a folder with a plain name.",
            )
        events.note(
            f"Runner: host.{''.join(reasons)} "
            "The build is not isolated, and the wheel is not promised to be reproducible."
        )
        return HostRunner()

    @property
    def _failed_pull(self) -> Path:
        return self.cache.folder("tmp") / f"failed-pull-{json_digest(self.base_image)[:16]}"

    def _pull_failed_lately(self) -> bool:
        try:
            return time.time() - self._failed_pull.stat().st_mtime < SECONDS_BETWEEN_PULLS
        except FileNotFoundError:
            return False

    def _container(self) -> Runner:
        problems: dict[str, str] = {}
        for program in engine_programs():
            try:
                engine = connect(program)
                image = engine.image_from(self.base_image, self.cache.offline)
            except Unusable as refusal:
                problems[program] = str(refusal)
                if isinstance(refusal, NoImage):
                    self._failed_pull.touch()
                continue
            self._failed_pull.unlink(missing_ok=True)
            for flags in flag_choices(engine):
                runner = ContainerRunner(engine, image, flags)
                if not (problem := runner.why_unusable(self.cache.folder("tmp"))):
                    return runner
                problems[program] = problem
        reasons = "; ".join(f"{Path(program).name}: {why}" for program, why in problems.items())
        raise Unusable(reasons or "neither Docker nor Podman was found")

    def _sandbox(self) -> Runner:
        problem = None
        # AppArmor may let only the distribution's own bwrap create namespaces.
        for bwrap in filter(None, (str(self.locked_bwrap()), shutil.which("bwrap"))):
            sandbox = SandboxRunner(Path(bwrap))
            if not (problem := sandbox.why_unusable()):
                return sandbox
        raise Unusable(problem)
