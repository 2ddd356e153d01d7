"""A rehearsal: the real build with no kernel code generated, which finds most failures early.

It writes no wheel. What it caches has keys of its own, so none of it can reach a real build.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

from cuwheels import machine
from cuwheels.build.options import REHEARSAL, BuildOptions
from cuwheels.build.pipeline import PartialBuild, pipeline
from cuwheels.build.sample import Sample
from cuwheels.check.checker import NEED_EVERY_FILE
from cuwheels.compiler.server import StepStats
from cuwheels.compiler.serving import NO_SERVICES, Services
from cuwheels.context import Context
from cuwheels.envs.runners.workspace import Workspace
from cuwheels.errors import BuildFailed, CuwheelsError
from cuwheels.model.findings import CheckReport, Code, Finding, fail_on_errors
from cuwheels.plan.plan import Plan
from cuwheels.plan.resolve import Build
from cuwheels.util import format_duration

# What only compiling the kernels can show.
KERNEL_RISKS = (
    "the optimiser and ptxas: inline assembly, limits on registers or shared memory, a crash",
    "device code that calls a host function",
    "the memory and time that the kernels take, and the size of the libraries that hold them",
    "a kernel that has no code for one of the GPUs, or that gives a wrong result",
)


class Inconclusive(BuildFailed):
    """A sampled rehearsal stopped, and the files that it left out may be the cause."""


@dataclass(frozen=True)
class Rehearsal:
    checked: CheckReport
    sample: Sample
    could_still_fail: list[str]
    wheel_files: dict[str, tuple[str, ...]]
    """The names in each wheel that a real build would write, by its package."""
    seconds: float
    cpu_seconds: float

    @property
    def summary(self) -> str:
        files = f"{self.sample.taken.total()} of {self.sample.asked.total()} files"
        duration = format_duration(self.seconds)
        return f"{files} passed the rehearsal in {duration}. No wheel was written."


def rehearse(
    build: Build, options: BuildOptions, ctx: Context, services: Services = NO_SERVICES
) -> Rehearsal:
    """Rehearse with `options.sample` files of each kind, or with all of them."""
    started = time.monotonic()
    cpu_at_start = machine.cpu_seconds()
    plan = build.plan
    sample = Sample(options.sample, plan.recipe.rehearsal)
    files = PartialBuild(sample.takes, _doubt, None, partial(_skipped_checks, plan, sample))
    with pipeline(build, replace(options, mode=REHEARSAL), ctx, services, files) as result:
        wheel_files = {dist.name: dist.files for dist in result.dists}
    checked = result.checked
    fail_on_errors(checked.findings, "A real build would fail in the same way, at its end.")
    risks = list(KERNEL_RISKS) if plan.targets else []
    if sample.left_out:
        risks.insert(0, f"the {sample.left_out} files that were left out, and linking with them")
    seconds = time.monotonic() - started
    cpu_seconds = machine.cpu_seconds() - cpu_at_start + result.runner.cpu_seconds
    return Rehearsal(checked, sample, risks, wheel_files, seconds, cpu_seconds)


def dry_run(build: Build, options: BuildOptions, ctx: Context, services: Services) -> None:
    """Run a recipe to its end with no file compiled, before hours are spent on it."""
    ctx.events.note("First a dry run, with no file compiled, since this recipe is unproven.")

    def on_real_failure(workspace: Workspace, failure: CuwheelsError) -> None:
        if options.on_failure and not isinstance(failure, Inconclusive):
            options.on_failure(workspace, failure)

    try:
        rehearse(build, replace(options, sample=0, on_failure=on_real_failure), ctx, services)
    except Inconclusive as failure:
        ctx.events.warning(f"the dry run could not finish. {failure.message}")
    ctx.events.note("Now the real build.")


def _doubt(failure: BuildFailed, stats: StepStats) -> bool:
    """Excuse no failure, but say so if it may be due to the sample."""
    if stats.left_out and not stats.failed:
        doubt = "The files that the sample left out may be the cause: rehearse them all."
        raise Inconclusive(failure.message, f"{doubt}\n{failure.fix}") from None
    return False


def _skipped_checks(plan: Plan, sample: Sample) -> dict[str, Finding]:
    name = plan.name
    skipped = {}
    if plan.targets or sample.left_out:
        message = f"{name}: GPU check not run: a rehearsal has no kernels."
        skipped["GPU check"] = Finding(Code.GPU_CHECK, message, "Build it.", "unknown")
    if plan.targets:
        message = f"{name}: its kernels were not checked: a rehearsal has none."
        skipped["kernels"] = Finding(Code.EMPTY_KERNEL, message, "Build it.", "unknown")
    if sample.left_out:
        for check, code in NEED_EVERY_FILE.items():
            message = f"{name}: {check} not run: it needs the files that were left out."
            skipped[check] = Finding(code, message, "Rehearse without --sample.", "unknown")
    return skipped
