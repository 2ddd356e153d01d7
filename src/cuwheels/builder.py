"""Building plans one after another, as `build` and `release` do."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Literal

from cuwheels.build import (
    BuildOptions,
    BuiltWheel,
    ShardResult,
    build_wheel,
    compile_shard,
    up_to_date,
)
from cuwheels.checks.distribution import read_wheel
from cuwheels.compiler.shards import Shard
from cuwheels.context import Context, Events
from cuwheels.errors import BadInput, CuwheelsError, Stopped, Unsuited
from cuwheels.findings import CheckReport, errors_in, fail_on_errors
from cuwheels.plan import Plan, torch_plan
from cuwheels.planner import Skipped
from cuwheels.rehearse import Rehearsal, check_ahead, proof_to_commit, rehearse_build
from cuwheels.resolve import Build, refuse_unpinned, resolve_plan
from cuwheels.stacks import suits_torch
from cuwheels.units import format_duration, parse_duration
from cuwheels.userenv.environment import UserEnv, install_in, read_user_env, usual_python
from cuwheels.verify import verify_for_user, verify_on_stack

LONGEST_MARGIN_SECONDS = 120


@dataclass(frozen=True)
class BuildOutcome:
    recipe: str
    status: Literal["built", "up to date", "rehearsed", "failed", "skipped"]
    plan: Plan | None = None
    built: BuiltWheel | None = None
    error: CuwheelsError | None = None
    rehearsal: Rehearsal | None = None


@dataclass
class Builder:
    options: BuildOptions
    ctx: Context
    user: UserEnv | None = None
    """If given, each wheel is also checked beside this environment's torch."""
    install: bool = False
    is_rehearsal: bool = False
    sample: int | None = None
    """How many files of each kind a rehearsal compiles, if not all."""
    _done: dict[tuple[str, str, str], BuiltWheel] = field(default_factory=dict)

    def build(self, plan: Plan) -> BuiltWheel:
        events = self.ctx.events
        _announce(plan, events)
        if self.user is None:
            _warn_of_another_torch(plan, events)
        build, key = self._resolve(plan), (plan.name, plan.stack_file.name, plan.version)
        if (earlier := self._done.get(key)) and earlier.serves(plan.python):
            # A second build would get the same file name, and replace that wheel.
            built = self._verify_on_another_python(earlier, build)
        else:
            built = self._done[key] = self._build_wheel(build, self.options)
        _summarise(built, events)
        if self.user is None:
            return built
        own = verify_for_user(self.user, built.wheels, build, self.ctx)
        outcome = f"{built.wheel.name} works on its stack, but not in that environment."
        fail_on_errors(own.findings, outcome)
        _note_checks(own, events)
        if self.install:
            install_in(self.user, built.wheels, self.ctx)
            events.note(f"Installed into {self.user.executable}")
        return replace(built, in_environment=own)

    def rehearse(self, plan: Plan) -> Rehearsal:
        events = self.ctx.events
        _announce(plan, events)
        rehearsal = rehearse_build(self._resolve(plan), self.sample, self.options, self.ctx)
        _note_checks(rehearsal.checked, events)
        for kind, count in sorted(rehearsal.sample.asked.items()):
            events.note(f"{kind}: {rehearsal.sample.taken[kind]} of {count} files")
        if risks := rehearsal.could_still_fail:
            events.note("\n- ".join(["A real build could still fail on:", *risks]))
        return rehearsal

    def build_all(self, planned: Iterable[Plan | Skipped]) -> Iterator[BuildOutcome]:
        """Go on past any failure but that of a stack's own torch, which the others need."""
        without_torch = set()
        for each in planned:
            if isinstance(each, Skipped):
                is_unsuited = isinstance(each.error, Unsuited)
                yield BuildOutcome(
                    each.recipe, "skipped" if is_unsuited else "failed", error=each.error
                )
            elif (where := (each.stack_file.name, each.python)) in without_torch:
                error = CuwheelsError("It needs the stack's torch.", "Get that built first.")
                yield BuildOutcome(each.name, "skipped", error=error)
            else:
                yield (outcome := self._attempt(each))
                if each.recipe.is_torch and not outcome.built:
                    without_torch.add(where)

    def compile_shard(self, plan: Plan, shard: Shard) -> ShardResult:
        _announce(plan, self.ctx.events)
        return compile_shard(self._resolve(plan), shard, self.options, self.ctx)

    def _attempt(self, plan: Plan) -> BuildOutcome:
        try:
            if self.is_rehearsal:
                return BuildOutcome(plan.name, "rehearsed", plan, rehearsal=self.rehearse(plan))
            built = self.build(plan)
        except Stopped:
            raise
        except CuwheelsError as error:
            return BuildOutcome(plan.name, "failed", plan, error=error)
        return BuildOutcome(plan.name, "up to date" if built.up_to_date else "built", plan, built)

    def _resolve(self, plan: Plan) -> Build:
        """Resolve a plan, first building the stack's own torch if it has one."""
        if self.options.pinned_only:
            refuse_unpinned(plan, self.ctx)
        if not (first := torch_plan(plan)):
            return resolve_plan(plan, self.ctx)
        self.ctx.events.note(
            f"This stack builds its own torch, so that comes first: {first.version}"
        )
        cached = replace(self.options, use_cache=True)  # --no-cache is about the named recipe
        torch = self._resolve(first)
        if self.is_rehearsal and not up_to_date(torch, cached):
            raise BadInput(
                f"Rehearsing {plan.name} needs the stack's own torch, which is not built yet.",
                "Build torch first, with the same --stack and --out.",
            )
        return resolve_plan(plan, self.ctx, self._build_wheel(torch, cached).wheel)

    def _build_wheel(self, build: Build, options: BuildOptions) -> BuiltWheel:
        if current := up_to_date(build, options):
            return current
        plan = build.plan
        if plan.recipe.is_unproven:
            check_ahead(build, options, self.ctx)
        built = build_wheel(build, options, self.ctx)
        if plan.recipe.is_unproven and plan.pin in plan.recipe.pin:
            self.ctx.events.note(proof_to_commit(build))
        return built

    def _verify_on_another_python(self, built: BuiltWheel, build: Build) -> BuiltWheel:
        plan, name = build.plan, built.wheel.name
        self.ctx.events.stage(f"verify on Python {plan.python}")
        dists = [read_wheel(path, plan) for path in built.wheels]
        own = verify_on_stack(dists, plan.stack_file, [build.locks], self.options.runner, self.ctx)
        outcome = f"{name} is tagged for Python {plan.python}, but fails there."
        if errors_in(own.findings) and not built.up_to_date:
            built.wheel.unlink()  # a CI job publishes whatever it leaves
            outcome += " It was not kept."
        fail_on_errors(own.findings, outcome)
        self.ctx.events.note(f"{name} serves Python {plan.python} too.")
        report = replace(built.report, findings=own.findings, checks=own.checks)
        return BuiltWheel(built.wheel, report, up_to_date=True)


@contextmanager
def stopping_within(limit: str | None) -> Iterator[None]:
    """Stop early enough to save everything before a CI job is cut off."""
    if limit is None:
        yield
        return

    def stop(number: int, frame: FrameType | None) -> None:
        raise Stopped(
            f"Stopped for the time limit of {limit}. Finished steps are saved.",
            "Run it again, with the same cache, to resume.",
        )

    seconds = parse_duration(limit)
    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds - min(seconds / 10, LONGEST_MARGIN_SECONDS))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _announce(plan: Plan, events: Events) -> None:
    targets = " ".join(map(str, plan.targets)) or "none"
    events.note(f"{plan.name} {plan.version}: targets {targets} (GPUs from {plan.gpu_origin})")
    if unserved := [str(gpu) for gpu, target in plan.served_by.items() if target is None]:
        events.note(f"Not served: {' '.join(unserved)}")
    for note in plan.notes:
        events.note(note)


def _warn_of_another_torch(plan: Plan, events: Events) -> None:
    with suppress(BadInput):  # no environment is active, or it has no CUDA torch
        python = usual_python()
        torch = read_user_env(python).cuda_torch()
        if not suits_torch(plan.stack, torch):
            events.note(
                f"warning: the active torch is {torch.version}, but this wheel is for "
                f"{plan.stack_file.name}. To build for yours, add --env {python}"
            )


def _note_checks(checked: CheckReport, events: Events) -> None:
    for finding in checked.findings:
        events.note(f"{finding.severity} [{finding.code}] {finding.message}")
    for line in checked.summary():
        events.note(line)


def _summarise(built: BuiltWheel, events: Events) -> None:
    report = built.report
    _note_checks(CheckReport(report.checks, report.findings), events)
    if built.up_to_date:
        events.note("Up to date.")
        return
    events.note(
        f"Built {built.wheel.stat().st_size / 1e6:.1f} MB in {format_duration(report.seconds)}: "
        f"{report.steps_run} steps run, {report.steps_cached} cached."
    )
