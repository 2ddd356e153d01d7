"""What a wheel has to pass before it is published."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from cuwheels.build.dist import runner_of
from cuwheels.check.verify import verify_files
from cuwheels.context import Context
from cuwheels.envs.runners.runner import RunnerName
from cuwheels.errors import CheckFailed
from cuwheels.model.findings import Code, Finding, fail_on_errors
from cuwheels.model.listing import FOREIGN_SOURCE, platforms_in
from cuwheels.plan.catalog import load_stack, stack_names
from cuwheels.plan.plan import make_plan
from cuwheels.publish.entries import Candidate, GivenFiles


@dataclass(frozen=True)
class PublishRules:
    runner: RunnerName = "auto"
    allow_partial: bool = False
    allow_host: bool = False
    allow_untested: bool = False


def check_publishable(
    found: list[Candidate], given: GivenFiles, rules: PublishRules, ctx: Context
) -> None:
    new = (candidate for candidate in found if candidate.is_new)
    refusals = [finding for candidate in new for finding in _refusals(candidate, given, rules)]
    fail_on_errors(refusals, "Nothing was published.")
    _verify(found, given, rules, ctx)


def _refusals(candidate: Candidate, given: GivenFiles, rules: PublishRules) -> Iterator[Finding]:
    entry = candidate.entry
    plan = candidate.plan
    if runner_of(candidate.path) == "host" and not rules.allow_host:
        message = f"{entry.file} was built with no isolation, so it may not be reproducible."
        yield Finding(Code.NOT_ISOLATED, message, "Use another --runner, or pass --allow-host.")
    if not (entry.torch or given.stack(entry.stack) or entry.stack in stack_names()):
        message = f"{entry.file} does not say which stack it is for."
        yield Finding(Code.METADATA, message, "Name the one to check it on, with --stack.")
    elif entry.gpus and not rules.allow_partial:
        served = {gpu for gpu, found in entry.gpus.items() if found.route != "none"}
        lacking = [gpu for gpu in _promised_gpus(candidate, given) if gpu not in served]
        if lacking:
            message = f"{entry.file} lacks {' '.join(lacking)}, which its stack promises."
            fix = "Build it without --archs, or pass --allow-partial."
            yield Finding(Code.NO_KERNEL_IMAGE, message, fix)
    if entry.torch and not plan:
        message = f"The recipe or stack of {entry.file} is not known here."
        yield Finding(Code.METADATA, message, "Pass their files as --recipe and --stack.")


def _promised_gpus(candidate: Candidate, given: GivenFiles) -> list[str]:
    entry = candidate.entry
    plan = candidate.plan
    if plan:
        files = plan.recipe_file, plan.stack_file
        return make_plan(*files, None, plan.python, plan.source, platform=plan.platform).served_gpus
    if entry.torch:
        return []
    stack = load_stack(given.stack(entry.stack) or entry.stack).stack
    return [str(gpu.gpu) for gpu in stack.on(platforms_in([entry])[0]).gpus]


def _verify(found: list[Candidate], given: GivenFiles, rules: PublishRules, ctx: Context) -> None:
    for python, together in _sets(found):
        stack = together[0].entry.stack
        paths = [candidate.path for candidate in together]
        where = given.stack(stack) or stack
        foreign = {each.path for each in together if each.entry.source == FOREIGN_SOURCE}
        checked = verify_files(paths, where, python, given.recipes, rules.runner, ctx, foreign)
        findings = checked.findings
        fail_on_errors(findings, "Nothing was published.")
        # A pure wheel with no record only comes along because one of ours requires it.
        ours = {c.entry.project for c in together if c.is_new and (c.entry.torch or c.entry.glibc)}
        untested = [c for c in checked.checks if (c.name, c.status) == ("smoke test", "unknown")]
        names = [check.wheel for check in untested if check.wheel in ours]
        if names and not rules.allow_untested:
            reasons = [finding.message for finding in checked.findings_of("smoke test")]
            raise CheckFailed(
                f"[smoke-test] {', '.join(names)} was never imported. {' '.join(reasons)}",
                "Publish where it can be, or pass --allow-untested.\nNothing was published.",
            )
        for finding in findings:
            ctx.events.note(f"{finding.severity} [{finding.code}] {finding.message}")


def _sets(found: list[Candidate]) -> Iterator[tuple[str | None, list[Candidate]]]:
    """Every new wheel, with the newest of each other package that a user would get beside it."""
    for index in sorted({c.entry.index for c in found if c.is_new}):
        in_index = [c for c in found if c.entry.index == index]
        left = [candidate for candidate in in_index if candidate.is_new]
        pythons = sorted({c.entry.python for c in in_index if c.entry.python})
        for platform, python in product(platforms_in(c.entry for c in in_index), pythons):
            ordered = sorted(in_index, key=lambda candidate: candidate.entry.version)
            newest = {c.entry.project: c for c in ordered if c.entry.installs_on(platform, python)}
            if any(candidate.is_new for candidate in newest.values()):
                yield python, list(newest.values())
            left = [candidate for candidate in left if candidate not in newest.values()]
        yield from ((candidate.entry.python, [candidate]) for candidate in left)
