"""A real build: writing the checked wheel, or finding that it is up to date."""

import shutil
import time
from dataclasses import replace

from cuwheels.build.dist import BuiltWheel, save_report, wheel_built_from
from cuwheels.build.notes import note_checks
from cuwheels.build.options import BuildOptions
from cuwheels.build.pipeline import pipeline
from cuwheels.build.proof import proof_to_commit
from cuwheels.build.rehearse import dry_run
from cuwheels.check.distribution import read_wheel
from cuwheels.check.verify import verify_for_user, verify_on_stack
from cuwheels.compiler.server import StepStats
from cuwheels.compiler.serving import NO_SERVICES, Services
from cuwheels.context import Context
from cuwheels.envs.runners.guard import if_killed
from cuwheels.envs.runners.runner import thread_cpu_seconds
from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.envs.userenv.install import install_in
from cuwheels.model.findings import Code, Finding, errors_in, fail_on_errors
from cuwheels.model.report import BuildReport
from cuwheels.plan.plan import Plan
from cuwheels.plan.proofs import remember_success
from cuwheels.plan.resolve import Build
from cuwheels.util import atomic_path, file_digest

# A draft with no more than this builds so soon that a dry run would only cost time.
FEW_KERNEL_FILES = 12


def up_to_date(build: Build, options: BuildOptions) -> BuiltWheel | None:
    """Find the wheel that is already there, if building again would give the same."""
    if not options.use_cache:
        return None
    out = options.out / build.plan.stack_file.name
    return wheel_built_from(out, build.inputs_digest(), options.runner)


def ensure_wheel(
    build: Build, options: BuildOptions, ctx: Context, services: Services
) -> BuiltWheel:
    """Build the wheel unless it is up to date. An unproven recipe gets a dry run first."""
    current = up_to_date(build, options)
    if current:
        return current
    plan = build.plan
    if not plan.recipe.is_unproven:
        return build_wheel(build, options, ctx, services)
    is_draft = plan.recipe_file.is_draft
    if not (is_draft and (plan.recipe.cost.kernel_files or 0) <= FEW_KERNEL_FILES):
        dry_run(build, options, ctx, services)
    built = build_wheel(build, options, ctx, services)
    remember_success(plan, ctx)
    if plan.is_chosen_pin:
        ctx.events.note(proof_to_commit(build))
    return built


def build_wheel(
    build: Build, options: BuildOptions, ctx: Context, services: Services = NO_SERVICES
) -> BuiltWheel:
    started = time.monotonic()
    cpu_at_start = thread_cpu_seconds()
    inputs = build.inputs_digest()
    out = options.out / build.plan.stack_file.name
    out.mkdir(parents=True, exist_ok=True)  # an unwritable directory must not cost a whole build
    with pipeline(build, options, ctx, services) as result:
        findings = result.checked.findings
        fail_on_errors(findings, "No wheel was written. What was compiled is in the cache.")
        # Hash our own copies, since another build may replace those in the output directory.
        digests = {path.name: file_digest(path) for path in result.wheels}
        for path in reversed(result.wheels):  # the main wheel last, so that it never stands alone
            with atomic_path(out / path.name) as partial, if_killed("rm", "-f", partial):
                shutil.copyfile(path, partial)
    wheel = out / result.wheels[0].name
    runner = result.runner
    stats = result.stats
    report = BuildReport(
        inputs=inputs,
        sha256=digests.pop(wheel.name),
        beside=digests,
        runner=runner.name,
        had_network=not runner.hides_network(),
        seconds=time.monotonic() - started,
        cpu_seconds=thread_cpu_seconds() - cpu_at_start + runner.cpu_seconds,
        steps_run=stats.steps_run,
        steps_cached=stats.steps_cached,
        findings=[*findings, *_processor_warnings(build.plan, stats)],
        checks=result.checked.checks,
        runs=stats.runs,
    )
    save_report(report, wheel)
    return BuiltWheel(wheel, report, up_to_date=False)


def verify_on_another_python(
    built: BuiltWheel, build: Build, options: BuildOptions, ctx: Context
) -> BuiltWheel:
    """Check an abi3 wheel on the Python of `build`. Building that would only replace the file."""
    plan = build.plan
    name = built.wheel.name
    ctx.events.stage(f"verify on Python {plan.python}")
    dists = [read_wheel(path, plan) for path in built.wheels]
    checked = verify_on_stack(
        dists, [build.locks], options.runner, ctx, is_trusted=True, needs=build.needs
    )
    consequence = f"{name} is tagged for Python {plan.python}, but fails there."
    if errors_in(checked.findings) and not built.up_to_date:
        built.wheel.unlink()  # a CI job publishes whatever it leaves
        consequence += " It was not kept."
    fail_on_errors(checked.findings, consequence)
    ctx.events.note(f"{name} serves Python {plan.python} too.")
    report = replace(built.report, findings=checked.findings, checks=checked.checks)
    return BuiltWheel(built.wheel, report, up_to_date=True)


def verify_and_install(
    built: BuiltWheel, build: Build, user: UserEnv, install: bool, ctx: Context
) -> BuiltWheel:
    """Check the wheel with the user's own torch, and install it there if asked."""
    checked = verify_for_user(user, built.wheels, build, ctx)
    consequence = f"{built.wheel.name} works on its stack, but not in that environment."
    fail_on_errors(checked.findings, consequence)
    note_checks(checked, ctx.events)
    if install:
        install_in(user, [*built.wheels, *build.needed_wheels], ctx)
        ctx.events.note(f"Installed into {user.executable}")
    return replace(built, in_environment=checked)


def _processor_warnings(plan: Plan, stats: StepStats) -> list[Finding]:
    """Warn of code for newer processors. It is no error: a package may choose at run time."""
    fix = "That is right only if the package checks the processor before it runs that code."
    return [
        Finding(Code.CPU_FEATURES, f"{plan.name} compiles {source} with {option}.", fix, "warning")
        for option, source in sorted(stats.processors.items())
    ]
