"""One build, from its plan to a verified wheel in the output folder."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from cuwheels.cache import Cache
from cuwheels.diagnose.findings import errors_in
from cuwheels.errors import BuildFailed, CheckFailed
from cuwheels.events import Events
from cuwheels.files import atomic_path, file_digest
from cuwheels.finish.record import installed_torch, make_record
from cuwheels.finish.wheel import finish_wheel
from cuwheels.inputs.locking import Locker
from cuwheels.machine import Limits
from cuwheels.pipeline.compiling import compile_wheel
from cuwheels.pipeline.prepare import build_site, fresh_folder, start_runner
from cuwheels.pipeline.report import Report, current_wheel, inputs_digest
from cuwheels.plan import Plan
from cuwheels.run.runner import RunnerName
from cuwheels.run.site import site_packages
from cuwheels.verify.checks import verify_wheels
from cuwheels.verify.subject import read_subject


@dataclass(frozen=True)
class Options:
    out: Path
    limits: Limits
    runner: RunnerName = "auto"
    use_cache: bool = True
    isolated_only: bool = False


@dataclass(frozen=True)
class Built:
    wheel: Path
    report: Report
    up_to_date: bool


def build(plan: Plan, options: Options, cache: Cache, events: Events) -> Built:
    started, cpu_at_start = time.monotonic(), _cpu_seconds()
    locks = Locker(plan.stack_file, cache, events).locks(plan.recipe_file, plan.python)
    folder, inputs = options.out / plan.stack_file.name, inputs_digest(plan, locks)
    if options.use_cache and (current := current_wheel(folder, inputs, options.runner)):
        return Built(*current, up_to_date=True)

    folder.mkdir(parents=True, exist_ok=True)  # an unwritable folder must not cost a whole build
    runner = start_runner(options.runner, plan.stack_file, locks.toolchain, cache, events)
    if options.isolated_only and not runner.isolated:
        raise BuildFailed(
            "Only the host runner starts here, and its wheels are not reproducible.",
            "Use a machine with Docker, Podman or user namespaces.",
        )
    with build_site(plan, locks, runner, cache, events) as site:
        raw, tally = compile_wheel(plan, site, options.limits, cache, options.use_cache, events)

        events.stage("finish")
        torch = installed_torch(site_packages(site.host("python"), plan.python))
        finishing = site.with_folder("work", fresh_folder(site, "finish"), writable=True)
        finished = finish_wheel(raw, plan, make_record(plan, locks, torch), finishing)

        events.stage("verify")
        user = locks.environment("check")
        subject, clean = read_subject(finished, plan), fresh_folder(site, "verify")
        findings = verify_wheels([subject], user, runner, clean, site.log, cache)
        if errors := errors_in(findings):
            raise CheckFailed(
                "\n".join(f"[{error.code}] {error.message}" for error in errors),
                f"{errors[0].fix}\nNo wheel was written. What was compiled is in the cache.",
            )
        wheel = folder / finished.name
        with atomic_path(wheel) as partial:
            shutil.copyfile(finished, partial)
    report = Report(
        inputs=inputs,
        sha256=file_digest(wheel),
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
