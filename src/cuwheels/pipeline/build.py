"""One build, from its plan to a verified wheel in the output folder."""

import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheels.cache import Cache
from cuwheels.compile.remote import Remote
from cuwheels.compile.tally import Tally
from cuwheels.diagnose.findings import Finding, fail_on_errors
from cuwheels.errors import BuildFailed
from cuwheels.events import Events
from cuwheels.files import atomic_path, file_digest, if_killed
from cuwheels.finish.record import make_record, torch_of_build
from cuwheels.finish.wheel import finish_wheels
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source_locking import refuse_unpinned, with_fixed_sources
from cuwheels.machine import Limits
from cuwheels.pipeline.compiling import compile_wheels, helpers_for
from cuwheels.pipeline.prepare import build_site, fresh_folder, new_log, start_runner, stub_for
from cuwheels.pipeline.report import Report, current_wheel, inputs_digest
from cuwheels.pipeline.room import check_room
from cuwheels.plan import Plan, torch_plan
from cuwheels.run.runner import RunnerName
from cuwheels.run.site import site_packages
from cuwheels.run.workspace import work_folder
from cuwheels.spec.lock import Locks
from cuwheels.verify.checks import LockedTarget, verify_wheels
from cuwheels.verify.subject import read_subject
from cuwheels.verify.tags import suits_python
from cuwheels.verify.verdict import Verdict


@dataclass(frozen=True)
class Options:
    out: Path
    limits: Limits
    runner: RunnerName = "auto"
    use_cache: bool = True
    isolated_only: bool = False
    pinned_only: bool = False
    remote: Remote | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class Built:
    wheel: Path
    report: Report
    up_to_date: bool
    in_environment: Verdict | None = None
    """With --env, what the checks said there."""

    @property
    def wheels(self) -> list[Path]:
        return [self.wheel, *(self.wheel.with_name(name) for name in self.report.beside)]

    def serves(self, python: str) -> bool:
        return suits_python(parse_wheel_filename(self.wheel.name)[3], python)


def with_locked_inputs(
    plan: Plan, options: Options, cache: Cache, events: Events
) -> tuple[Plan, Locks]:
    """On a stack that builds its own torch, that wheel is one of them."""
    if options.pinned_only:
        refuse_unpinned(plan, cache)
    if first := torch_plan(plan):
        events.note(f"This stack builds its own torch, so that comes first: {first.version}")
        # --no-cache is about the recipe that was named.
        torch = build(first, replace(options, use_cache=True), cache, events).wheel
        plan = replace(plan, stack_file=replace(plan.stack_file, built_torch=torch))
    plan = with_fixed_sources(plan, cache, events)
    return plan, Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)


def build(plan: Plan, options: Options, cache: Cache, events: Events) -> Built:
    plan, locks = with_locked_inputs(plan, options, cache, events)
    started, cpu_at_start = time.monotonic(), _cpu_seconds()
    folder, inputs = options.out / plan.stack_file.name, inputs_digest(plan, locks)
    if options.use_cache and (current := current_wheel(folder, inputs, options.runner)):
        return Built(*current, up_to_date=True)

    check_room(plan, cache, events, has_cluster=bool(options.cluster))
    folder.mkdir(parents=True, exist_ok=True)  # an unwritable folder must not cost a whole build
    runner = start_runner(options.runner, plan.stack_file, locks.toolchain, cache, events)
    if options.isolated_only and not runner.isolated:
        raise BuildFailed(
            "Only the host runner starts here, and its wheels are not reproducible.",
            "Use a machine with Docker, Podman or user namespaces.",
        )
    with build_site(plan, locks, runner, cache, events) as site:
        with helpers_for(locks, options.remote, options.cluster, events) as helpers:
            limits, use_cache = options.limits, options.use_cache
            raw, tally = compile_wheels(plan, site, limits, cache, use_cache, events, helpers)

        events.stage("finish")
        against = torch_of_build(plan, site_packages(site.host("python"), plan.python))
        record = make_record(plan, locks, against)
        finishing = site.with_folder("work", fresh_folder(site, "finish"), writable=True)
        finished = finish_wheels(raw, plan, record, locks.base.torch, finishing)

        events.stage("verify")
        subjects = [read_subject(path, plan) for path in finished]
        clean = fresh_folder(site, "verify")
        verdict = verify_wheels(
            subjects, _target(plan, locks, cache), runner, clean, site.log, cache
        )
        fail_on_errors(verdict.findings, "No wheel was written. What was compiled is in the cache.")
        # From our own copies, since another build may replace those in the output folder.
        digests = {path.name: file_digest(path) for path in finished}
        for path in reversed(finished):  # the tagged wheel never stands without the others
            with atomic_path(folder / path.name) as partial, if_killed("rm", "-f", partial):
                shutil.copyfile(path, partial)
    wheel = folder / finished[0].name
    report = Report(
        inputs=inputs,
        sha256=digests.pop(wheel.name),
        beside=digests,
        runner=runner.name,
        seconds=time.monotonic() - started,
        cpu_seconds=_cpu_seconds() - cpu_at_start,
        steps_run=tally.steps_run,
        steps_cached=tally.steps_cached,
        findings=[*verdict.findings, *_processor_warnings(plan, tally)],
        checks=verdict.checks,
        runs=tally.runs,
    )
    report.save(wheel)
    return Built(wheel, report, up_to_date=False)


def verified_for(plan: Plan, built: Built, options: Options, cache: Cache, events: Events) -> Built:
    """A wheel whose tag covers the plan's Python too, once it has passed the checks there."""
    plan, locks = with_locked_inputs(plan, options, cache, events)
    events.stage(f"verify on Python {plan.python}")
    runner = start_runner(options.runner, plan.stack_file, locks.toolchain, cache, events)
    subjects = [read_subject(path, plan) for path in built.wheels]
    with work_folder("verify", True, cache, events) as work:
        target, log = _target(plan, locks, cache), new_log("verify", cache)
        verdict = verify_wheels(subjects, target, runner, work, log, cache)
    fail_on_errors(
        verdict.findings, f"{built.wheel.name} is tagged for Python {plan.python}, but fails there."
    )
    report = replace(built.report, findings=verdict.findings, checks=verdict.checks)
    return Built(built.wheel, report, up_to_date=True)


def _target(plan: Plan, locks: Locks, cache: Cache) -> LockedTarget:
    return LockedTarget(locks.environment("check"), locks.toolchain, stub_for(plan, locks, cache))


def _processor_warnings(plan: Plan, tally: Tally) -> list[Finding]:
    """Only a warning, since a package may choose such code at run time."""
    fix = "That is right only if the package checks the processor before it runs that code."
    return [
        Finding("cpu-features", f"{plan.name} compiles {source} with {option}.", fix, "warning")
        for option, source in sorted(tally.processors.items())
    ]


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
