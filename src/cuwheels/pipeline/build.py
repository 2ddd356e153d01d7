"""One build, from its plan to a verified wheel in the output folder."""

import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheels.cache import Cache
from cuwheels.compile.remote import Remote
from cuwheels.diagnose.findings import fail_on_errors
from cuwheels.errors import BuildFailed
from cuwheels.events import Events
from cuwheels.files import atomic_path, file_digest
from cuwheels.finish.record import make_record, torch_of_build
from cuwheels.finish.wheel import finish_wheels
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.source_locking import refuse_unpinned, with_fixed_sources
from cuwheels.machine import Limits
from cuwheels.pipeline.compiling import compile_wheels, helpers_for
from cuwheels.pipeline.prepare import build_site, fresh_folder, start_runner, stub_for
from cuwheels.pipeline.report import Report, current_wheel, inputs_digest
from cuwheels.pipeline.room import check_room
from cuwheels.plan import Plan, torch_plan
from cuwheels.run.runner import RunnerName
from cuwheels.run.site import site_packages
from cuwheels.spec.lock import Locks
from cuwheels.verify.checks import verify_wheels
from cuwheels.verify.subject import read_subject
from cuwheels.verify.tags import suits_python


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
        user, clean = locks.environment("check"), fresh_folder(site, "verify")
        stub = stub_for(plan, locks, cache)
        findings = verify_wheels(subjects, user, runner, clean, site.log, cache, stub)
        fail_on_errors(findings, "No wheel was written. What was compiled is in the cache.")
        for path in reversed(finished):  # the tagged wheel never stands without the others
            with atomic_path(folder / path.name) as partial:
                shutil.copyfile(path, partial)
    wheel, *beside = (folder / path.name for path in finished)
    report = Report(
        inputs=inputs,
        sha256=file_digest(wheel),
        beside={path.name: file_digest(path) for path in beside},
        runner=runner.name,
        seconds=time.monotonic() - started,
        cpu_seconds=_cpu_seconds() - cpu_at_start,
        steps_run=tally.steps_run,
        steps_cached=tally.steps_cached,
        findings=findings,
        runs=tally.runs,
    )
    report.save(wheel)
    return Built(wheel, report, up_to_date=False)


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
