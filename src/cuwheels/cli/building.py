"""The commands that build: `build`, `plan`, `fetch` and `env`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, validators

from cuwheels import machine
from cuwheels.build import BuildOptions, BuiltWheel
from cuwheels.builder import Builder, stopping_within
from cuwheels.cache import Cache
from cuwheels.catalog import DEFAULT_STACK, load_stack
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show, show_error, show_json, show_table
from cuwheels.compiler.remote import open_remote
from cuwheels.compiler.shards import Shard
from cuwheels.context import Context
from cuwheels.errors import BadInput
from cuwheels.matrix import BuildOutcome
from cuwheels.model.arch import Arch, dialects, parse_archs
from cuwheels.plan import Plan
from cuwheels.planner import Request, Skipped, plan_all, plan_named, plan_suitable
from cuwheels.prepare import prefetch, shell_toolchain
from cuwheels.publish import jobs as jobs
from cuwheels.publish.backends import open_backend
from cuwheels.publish.upload import read_published
from cuwheels.rehearse import Rehearsal
from cuwheels.resolve import unpinned_sources
from cuwheels.units import GIB, format_duration, parse_size
from cuwheels.userenv.environment import active_python, read_user_env


@Parameter(name="*", group=Group("What to build", sort_key=1))
@dataclass(frozen=True)
class PlanFlags:
    stack: Annotated[
        tuple[str, ...],
        Parameter(
            help=f"A stack's name or file, or newest; repeat for more. Default: {DEFAULT_STACK}.",
            env_var="CUWHEELS_STACK",
        ),
    ] = ()
    python: Annotated[
        tuple[str, ...],
        Parameter(help="Python versions, such as 3.12,3.13. By default, the stack's first."),
    ] = ()
    archs: options.ArchsOption = None
    variant: Annotated[str, Parameter(help="A named trim or extension of the recipe.")] = ""
    ref: options.RefOption = None
    source: Annotated[Path | None, Parameter(help="Build this local tree, as it is now.")] = None
    env: Annotated[
        str | None,
        Parameter(
            help="Build for the torch and Python of this interpreter, and for this machine's GPUs."
        ),
    ] = None
    build_number: Annotated[
        int,
        Parameter(
            help="Lets a rebuild stand beside a published wheel of the same version.",
            validator=validators.Number(gte=0),
        ),
    ] = 0

    def request(self, recipes: Sequence[str], reads_variable: bool = True) -> Request:
        return Request(
            recipes,
            self.stack,
            self.python,
            self.archs,
            os.environ.get("TORCH_CUDA_ARCH_LIST") if reads_variable else None,
            self.variant,
            self.ref,
            self.source,
            read_user_env(self.env) if self.env else None,
            self.build_number,
        )


@Parameter(name="*", group=Group("How to build", sort_key=2))
@dataclass(frozen=True)
class BuildFlags:
    out: Annotated[
        Path, Parameter(help="Wheels go in a directory per stack here.", show_default=True)
    ] = Path("dist")
    runner: options.RunnerOption = "auto"
    jobs: options.JobsOption = None
    memory: options.MemoryOption = None
    offline: options.OfflineOption = False
    no_cache: Annotated[bool, Parameter(help="Compile everything, and store nothing.")] = False
    remote_cache: Annotated[
        str | None,
        Parameter(
            help="Share compiled steps through this directory or s3://BUCKET/PREFIX, or read "
            "published ones from an https://, hf:// or github:// address.",
            env_var="CUWHEELS_REMOTE_CACHE",
        ),
    ] = None
    remote_access: Annotated[
        Literal["read", "write"] | None,
        Parameter(
            help="By default write, but read with --ref or --source.",
            env_var="CUWHEELS_REMOTE_ACCESS",
        ),
    ] = None
    cluster: Annotated[
        str | None, Parameter(help="Send steps to the Dask scheduler at this address.")
    ] = None
    time_limit: Annotated[
        str | None, Parameter(help="Stop within this time, such as 5h30m, with the work saved.")
    ] = None

    def context(self, display: Display) -> Context:
        memory = parse_size(self.memory, "--memory") if self.memory else None
        return Context(Cache.default(), display, self.offline, self.jobs, memory)

    def build_options(self, request: Request) -> BuildOptions:
        remote = None
        if self.remote_cache and not self.no_cache:
            is_pinned = not (request.ref or request.source)
            remote = open_remote(self.remote_cache, self.remote_access, is_pinned)
        return BuildOptions(
            self.out, self.runner, not self.no_cache, remote=remote, cluster=self.cluster
        )


DEFAULT_PLAN_FLAGS, DEFAULT_BUILD_FLAGS = PlanFlags(), BuildFlags()


def build(
    *recipes: options.RecipesArgument,
    what: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    install: Annotated[
        bool, Parameter(help="Install into --env, or else into the active environment.")
    ] = False,
    how: BuildFlags = DEFAULT_BUILD_FLAGS,
    shard: Annotated[
        str | None, Parameter(help="Only compile share I of N into the cache, such as 2/4.")
    ] = None,
    rehearse: Annotated[
        bool, Parameter(help="Run the whole build but the kernels' code, and write no wheel.")
    ] = False,
    sample: Annotated[
        int | None,
        Parameter(
            help="Rehearse with only this many files of each kind.",
            validator=validators.Number(gte=0),
        ),
    ] = None,
    pinned_only: Annotated[
        bool, Parameter(help="Refuse a source that has no commit or hash yet, as a release must.")
    ] = False,
    json: options.JsonOption = False,
) -> int:
    """Build and verify wheels.

    Example: `cuwheels build flash-attn --env .venv/bin/python --install`
    """
    if every_recipe and recipes:
        raise BadInput("--all builds every recipe.", "Name none, or leave it out.")
    if shard is not None and (every_recipe or install or how.no_cache):
        raise BadInput(
            "--shard only fills the cache.", "Leave out --all, --install and --no-cache."
        )
    rehearse = rehearse or sample is not None
    if rehearse and (install or how.cluster or shard is not None):
        raise BadInput(
            "A rehearsal runs on this machine alone, and writes no wheel.",
            "Leave out --install, --cluster and --shard.",
        )
    share = None if shard is None else Shard.parse(shard)
    if install and not what.env:
        if not (active := active_python()):
            raise BadInput("--install needs an environment.", "Activate one, or pass --env PYTHON.")
        what = replace(what, env=str(active))
    with stopping_within(how.time_limit):
        ctx, request = how.context(display := Display()), what.request(recipes)
        chosen = replace(how.build_options(request), pinned_only=pinned_only)
        builder = Builder(chosen, ctx, request.user, install, rehearse, sample)
        if every_recipe:
            return _build_all(builder, plan_all(request, ctx), display, json)
        results = []

        def take(plan: Plan, text: str, fields: dict[str, object]) -> None:
            results.append(_describe_plan(plan) | fields)
            if not json:
                with display.paused():
                    show(text)

        plans = plan_named(request, ctx)
        with display:
            if share:
                for each in plans:
                    take(each, *_compile_shard(builder, each, share))
            else:
                builder.build_each(plans, lambda outcome: take(*_result(outcome)))
    if json:
        show_json({"ok": True, "builds": results})
    return 0


def plan(
    *recipes: options.RecipesArgument,
    what: PlanFlags = DEFAULT_PLAN_FLAGS,
    every_recipe: options.AllOption = False,
    unpublished: Annotated[
        str | None, Parameter(help="Leave out what this destination of `publish` already has.")
    ] = None,
    shard_hours: options.ShardHoursOption = 3,
    json: options.JsonOption = False,
) -> None:
    """Show what would be built, with time and memory estimates.

    Example: `cuwheels plan flash-attn --archs "8.6 9.0"`
    """
    if every_recipe and (recipes or what.env):
        raise BadInput("--all plans every recipe of a stack.", "Name no recipe, and no --env.")
    ctx, request = Context(), what.request(recipes)
    plans, skipped = plan_suitable(request, ctx) if every_recipe else (plan_named(request, ctx), [])
    if unpublished:
        listing = read_published(open_backend(unpublished))
        plans = jobs.unpublished(plans, listing)
        if not listing.wheels and unpublished.startswith("hf://"):
            with Display() as display:
                display.note(f"{unpublished} lists no wheel. If it is private, set HF_TOKEN.")
    if json:
        builds = [_describe_plan(each) | _estimates(each, ctx) for each in plans]
        skips = [
            {"recipe": s.recipe, "stack": s.stack, "python": s.python, "reason": s.error.message}
            for s in skipped
        ]
        ci = jobs.ci_jobs(plans, request, ctx.limits, shard_hours)
        show_json({"builds": builds, "jobs": ci, "skipped": skips})
        return
    for skip in skipped:
        show(str(skip))
    if not plans:
        show("There is nothing to build.")
    for each in plans:
        _show_plan(each, ctx)


def fetch(
    *recipes: options.RecipesArgument,
    what: PlanFlags = DEFAULT_PLAN_FLAGS,
    runner: options.RunnerOption = "auto",
) -> None:
    """Download all that `build --offline` and its checks need, given the same options.

    Example: `cuwheels fetch flash-attn --python 3.13`
    """
    with Display() as display:
        ctx = Context(events=display)
        for each in plan_named(what.request(recipes), ctx):
            prefetch(each, runner, ctx)
    show(str(ctx.cache.root))


def env(
    *,
    stack: options.StackOption = DEFAULT_STACK,
    archs: options.ArchsOption = None,
    offline: options.OfflineOption = False,
) -> None:
    """Print the exports that put a stack's nvcc and gcc in your own shell.

    Example: `eval "$(cuwheels env --archs 8.6)"`
    """
    stack_file = load_stack(stack)
    gpus = parse_archs(archs, machine.gpu_capabilities) if archs else stack_file.stack.gpus
    with Display() as display:
        cuda, compilers = shell_toolchain(stack_file, Context(events=display, offline=offline))
    values = {
        "CUDA_HOME": str(cuda),
        "CC": str(compilers / "gcc"),
        "CXX": str(compilers / "g++"),
        "TORCH_CUDA_ARCH_LIST": dialects(gpus)["archs_torch"],
    }
    for name, value in values.items():
        show(f"export {name}={shlex.quote(value)}")
    in_front = {"PATH": f"{cuda / 'bin'}:{compilers}", "LD_LIBRARY_PATH": str(cuda / "lib64")}
    for name, directories in in_front.items():
        show(f'export {name}={shlex.quote(directories)}"${{{name}:+:${name}}}"')


def _result(outcome: BuildOutcome) -> tuple[Plan, str, dict[str, object]]:
    plan, built, rehearsal = outcome.plan, outcome.built, outcome.rehearsal
    assert plan
    if rehearsal:
        return plan, f"{plan.name}: {_rehearsed(rehearsal)}", _describe_rehearsal(rehearsal)
    assert built
    return plan, "\n".join(map(str, built.wheels)), _describe_built(built)


def _compile_shard(builder: Builder, plan: Plan, shard: Shard) -> tuple[str, dict[str, object]]:
    share = builder.compile_shard(plan, shard)
    return f"{plan.name}: {share.files} of {share.of_files} CUDA files are in the cache.", {
        "shard": str(shard),
        "files": share.files,
        "of_files": share.of_files,
        "steps_run": share.stats.steps_run,
        "steps_cached": share.stats.steps_cached,
    }


def _build_all(
    builder: Builder, planned: list[Plan | Skipped], display: Display, json: bool
) -> int:
    outcomes = []

    def take(outcome: BuildOutcome) -> None:
        outcomes.append(outcome)
        if outcome.error and outcome.status == "failed":
            with display.paused():
                show_error(outcome.error)

    try:
        with display:
            builder.build_all(planned, take)
    finally:  # also after a stop, when an early failure has long scrolled away
        if not json:
            show_table([(o.recipe, o.status, _one_line(o)) for o in outcomes], indent="")
    ok = any(o.built or o.rehearsal for o in outcomes) and all(
        o.status != "failed" for o in outcomes
    )
    if json:
        show_json({"ok": ok, "builds": list(map(_describe_outcome, outcomes))})
    return 0 if ok else 1


def _one_line(outcome: BuildOutcome) -> str:
    if outcome.built:
        return ", ".join(wheel.name for wheel in outcome.built.wheels)
    if outcome.rehearsal:
        return _rehearsed(outcome.rehearsal)
    # A line that ends in a colon only announces the cause.
    return str(outcome.error).replace(":\n", ": ", 1).partition("\n")[0]


def _rehearsed(rehearsal: Rehearsal) -> str:
    sample, time = rehearsal.sample, format_duration(rehearsal.seconds)
    files = f"{sample.taken.total()} of {sample.asked.total()} files"
    return f"{files} passed the rehearsal in {time}. No wheel was written."


def _describe_rehearsal(rehearsal: Rehearsal) -> dict[str, object]:
    sample = rehearsal.sample
    kinds = {
        kind: {"files": sample.taken[kind], "of_files": count}
        for kind, count in sorted(sample.asked.items())
    }
    return asdict(rehearsal.checked) | {
        "rehearsed": kinds,
        "could_still_fail": rehearsal.could_still_fail,
        "cpu_seconds": rehearsal.cpu_seconds,
    }


def _describe_outcome(outcome: BuildOutcome) -> dict[str, object]:
    fields: dict[str, object] = {"recipe": outcome.recipe, "status": outcome.status}
    fields |= _describe_plan(outcome.plan) if outcome.plan else {}
    fields |= _describe_built(outcome.built) if outcome.built else {}
    fields |= _describe_rehearsal(outcome.rehearsal) if outcome.rehearsal else {}
    error = outcome.error
    return fields | ({"error": {"message": error.message, "fix": error.fix}} if error else {})


def _show_plan(plan: Plan, ctx: Context) -> None:
    show(f"{plan.name} {plan.version} for Python {plan.python}, on {plan.stack_file.name}")
    show(f"  GPUs from {plan.gpu_origin}:")
    rows = []
    for gpu, target in plan.served_by.items():
        code = _code_name(target, plan) if target else "not served"
        rows.append((str(gpu), f"{code}+PTX" if target and target.ptx and plan.targets else code))
    show_table(rows, indent="    ")
    limits, memory = ctx.limits, plan.recipe.cost.step_memory_gib
    show(f"  Memory: up to {memory:g} GiB a step, of {limits.memory / GIB:.1f} GiB")
    if (at_once := plan.steps_at_once(limits)) < limits.cores:
        show(f"  Memory limits the speed: at worst {at_once} of {limits.cores} cores can work.")
    if minutes := plan.cpu_minutes:
        show(f"  Compile time with an empty cache: about {format_duration(minutes * 60 / at_once)}")
    for note in plan.notes:
        show(f"  {note}")
    if unpinned := unpinned_sources(plan, ctx):
        show(f"  No commit or hash yet for {', '.join(unpinned)}: `cuwheels lock {plan.name}`.")


def _estimates(plan: Plan, ctx: Context) -> dict[str, object]:
    return {
        "cpu_minutes": plan.cpu_minutes,
        "step_memory_gib": plan.recipe.cost.step_memory_gib,
        "steps_at_once": plan.steps_at_once(ctx.limits),
        "unpinned": unpinned_sources(plan, ctx),
    }


def _describe_plan(plan: Plan) -> dict[str, object]:
    return {
        "recipe": plan.name,
        "version": plan.version,
        "stack": plan.stack_file.name,
        "python": plan.python,
        "targets": [target.sm for target in plan.cubins],
        "ptx": [target.compute for target in plan.ptx],
        "variant": plan.variant or None,
        "proof": plan.recipe.proof and plan.recipe.proof.level,
        "notes": plan.notes,
        "gpus_from": plan.gpu_origin,
        "gpus": {
            str(gpu): target and _code_name(target, plan) for gpu, target in plan.served_by.items()
        },
    }


def _code_name(target: Arch, plan: Plan) -> str:
    if not plan.targets:
        return "compiled at run time"
    return target.sm if target not in plan.ptx or target.ptx else target.compute


def _describe_built(built: BuiltWheel) -> dict[str, object]:
    return {
        "wheel": str(built.wheel),
        "wheels": list(map(str, built.wheels)),
        "sha256": built.report.sha256,
        "up_to_date": built.up_to_date,
        "runner": built.report.runner,
        "steps_run": 0 if built.up_to_date else built.report.steps_run,
        "steps_cached": 0 if built.up_to_date else built.report.steps_cached,
        "findings": [asdict(finding) for finding in built.report.findings],
        "checks": [asdict(check) for check in built.report.checks],
        "in_environment": built.in_environment and asdict(built.in_environment),
    }
