"""Running builds one after another, and telling the user about each."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from cuwheels.cache import Cache
from cuwheels.cli.display import Display, duration
from cuwheels.compile.shares import Shard
from cuwheels.errors import BadInput
from cuwheels.inputs.environment import Environment, read_environment, usual_python
from cuwheels.pipeline.build import Built, Options, build, verified_for
from cuwheels.pipeline.for_environment import check_in, install_in, suits, torch_of
from cuwheels.pipeline.shard import Share, compile_shard
from cuwheels.plan import Plan
from cuwheels.verify.verdict import Verdict


@dataclass
class Builder:
    options: Options
    cache: Cache
    environment: Environment | None = None
    install: bool = False
    _done: dict[tuple[str, str, str], Built] = field(default_factory=dict)

    def build(self, plan: Plan) -> Built:
        with Display() as display:
            _announce(plan, display)
            if self.environment is None:
                _warn_of_another_torch(plan, display)
            key = plan.name, plan.stack_file.name, plan.version
            if (earlier := self._done.get(key)) and earlier.serves(plan.python):
                # It would get the same file name, and replace that wheel.
                built = verified_for(plan, earlier, self.options, self.cache, display)
                display.note(f"{earlier.wheel.name} serves Python {plan.python} too.")
            else:
                built = self._done[key] = build(plan, self.options, self.cache, display)
            _summarise(built, display)
            if self.environment:
                own = check_in(self.environment, built.wheels, plan, self.cache, display)
                _note_verdict(own, display)
                built = replace(built, in_environment=own)
            if self.environment and self.install:
                install_in(self.environment, built.wheels, self.cache)
                display.note(f"Installed into {self.environment.executable}")
        return built

    def compile_shard(self, plan: Plan, shard: Shard) -> Share:
        with Display() as display:
            _announce(plan, display)
            return compile_shard(plan, shard, self.options, self.cache, display)


def _announce(plan: Plan, display: Display) -> None:
    targets = " ".join(map(str, plan.targets)) or "none"
    display.note(f"{plan.name} {plan.version}: targets {targets} (GPUs from {plan.gpu_origin})")
    if unserved := [str(gpu) for gpu, target in plan.served_by.items() if target is None]:
        display.note(f"Not served: {' '.join(unserved)}")
    for note in plan.notes:
        display.note(note)


def _warn_of_another_torch(plan: Plan, display: Display) -> None:
    with suppress(BadInput):  # no environment is active, or it has no CUDA torch
        python = usual_python()
        torch = torch_of(read_environment(python))
        if not suits(plan.stack, torch):
            display.note(
                f"warning: the active torch is {torch.version}, but this wheel is for "
                f"{plan.stack_file.name}. To build for yours, add --env {python}"
            )


def _note_verdict(verdict: Verdict, display: Display) -> None:
    for finding in verdict.findings:
        display.note(f"{finding.severity} [{finding.code}] {finding.message}")
    for line in verdict.summary():
        display.note(line)


def _summarise(built: Built, display: Display) -> None:
    report = built.report
    _note_verdict(Verdict(report.checks, report.findings), display)
    if built.up_to_date:
        display.note("Up to date.")
        return
    display.note(
        f"Built {built.wheel.stat().st_size / 1e6:.1f} MB in {duration(report.seconds)}: "
        f"{report.steps_run} steps run, {report.steps_cached} cached."
    )
