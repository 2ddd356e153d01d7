"""Going through a command's plans in order, several at once where they allow it.

Only the main thread gets signals. So it does all that can block for long, such as a download, and
the other threads spend their time in jobs, which a stop can end.
"""

import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cuwheels.build.dist import BuiltWheel
from cuwheels.build.ensure_wheel import up_to_date
from cuwheels.build.options import BuildOptions
from cuwheels.build.overlap import (
    Overlap,
    WheelKey,
    builds_on_disk,
    compilers_share,
    most_at_once,
    wheel_key,
)
from cuwheels.build.prepare import install_ahead
from cuwheels.build.rehearse import Rehearsal
from cuwheels.build.task import Result, resolve_task, run_task
from cuwheels.compiler.remote.store import RemoteCache, using_remote
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.compiler.serving import Services
from cuwheels.context import Context
from cuwheels.envs.runners.runner import stop_jobs_on
from cuwheels.errors import CuwheelsError, Stopped, Unsuited
from cuwheels.plan.plan import Plan
from cuwheels.plan.planner import Skipped
from cuwheels.plan.resolve import Build

Planned = Plan | Skipped
Status = Literal["built", "up to date", "rehearsed", "failed", "skipped"]


@dataclass(frozen=True)
class Outcome:
    recipe: str
    status: Status
    plan: Plan | None = None
    result: Result | None = None
    error: CuwheelsError | None = None


def build_batch(
    planned: Sequence[Planned],
    options: BuildOptions,
    ctx: Context,
    report: Callable[[Outcome], None] = lambda outcome: None,
    keep_going: bool = False,
) -> list[Outcome]:
    """Build the plans, and report each outcome in their order.

    The first failure is raised, unless `keep_going` is set.
    """
    outcomes = []
    remote = options.remote if options.mode.has_kernels else None
    if remote and not all(each.is_chosen_pin for each in planned if isinstance(each, Plan)):
        remote = remote.for_unpinned_sources()
    with (
        using_remote(remote, ctx.events) as remote_cache,
        closing(_Batch(planned, options, ctx, remote_cache, keep_going)) as batch,
    ):
        try:
            for turn in range(len(planned)):
                outcome = batch.outcome_of(turn)
                if outcome.error and not keep_going:
                    raise outcome.error
                outcomes.append(outcome)
                report(outcome)
        except (KeyboardInterrupt, Stopped):
            for outcome in batch.finished_early():
                if keep_going or not outcome.error:
                    report(outcome)
            raise
    return outcomes


def wheels_of(outcomes: Iterable[Outcome]) -> list[Path]:
    """List the wheels that a batch gave. One that serves several Pythons is listed once."""
    built = (outcome.result for outcome in outcomes if isinstance(outcome.result, BuiltWheel))
    return list(dict.fromkeys(wheel for each in built for wheel in each.wheels))


class _Batch:
    def __init__(
        self,
        planned: Sequence[Planned],
        options: BuildOptions,
        ctx: Context,
        remote: RemoteCache | None,
        keep_going: bool,
    ) -> None:
        self._planned = planned
        self._options = options
        self._ctx = ctx
        self._keep_going = keep_going
        self._has_failed = False
        self._wheels: dict[WheelKey, BuiltWheel] = {}
        self._without_torch: set[tuple[str, str]] = set()
        self._plans = [each for each in planned if isinstance(each, Plan)]
        self._overlap = Overlap()
        self._most_at_once = most_at_once(self._plans, options, ctx.limits)
        share = compilers_share(ctx.limits, self._most_at_once)
        self._alone = Services(remote=remote)
        self._shared = Services(Scheduler(share.cores, share.memory), remote)
        self._started: dict[int, Future[Outcome]] = {}
        self._stop = threading.Event()
        # A job dies with the thread that started it, and a pool's threads outlive their jobs.
        self._pool = ThreadPoolExecutor(
            len(planned) or 1, initializer=stop_jobs_on, initargs=(self._stop,)
        )

    def outcome_of(self, turn: int) -> Outcome:
        """Wait for one plan. Meanwhile, start every later one that may run beside it."""
        while True:
            running = [index for index, future in self._started.items() if not future.done()]
            if turn in self._started and turn not in running:
                return self._started.pop(turn).result()
            ready = self._ready(turn, running)
            if not running and (turn not in ready or len(ready) == 1):
                return self._run_alone(self._planned[turn])
            if ready:
                self._started[ready[0]] = self._start(self._planned[ready[0]])
            else:  # with a timeout, since a signal that another thread catches wakes nobody
                wait([self._started[index] for index in running], 1, FIRST_COMPLETED)

    def finished_early(self) -> list[Outcome]:
        """After a stop: the outcomes of plans that had ended before their turn."""
        futures = (self._started[index] for index in sorted(self._started))
        return [future.result() for future in futures if future.done() and not future.exception()]

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown()

    def _ready(self, turn: int, running: list[int]) -> list[int]:
        """Find the plans that may start now, in a thread."""
        if self._most_at_once == 1 or (self._has_failed and not self._keep_going):
            return []
        free_disk = shutil.disk_usage(self._ctx.cache.directory("work")).free
        ready = []
        unfinished: list[Plan] = []
        for index, plan in enumerate(self._planned[turn:], start=turn):
            is_started = index in self._started
            if isinstance(plan, Skipped) or (is_started and index not in running):
                continue
            has_room = len(running) < min(self._most_at_once, builds_on_disk(plan, free_disk))
            is_waiting = not is_started and not self._lacks_torch(plan)
            if is_waiting and has_room and self._overlap.allows(plan, unfinished):
                ready.append(index)
            unfinished.append(plan)
        return ready

    def _run_alone(self, plan: Planned) -> Outcome:
        if isinstance(plan, Skipped):
            status: Status = "skipped" if isinstance(plan.error, Unsuited) else "failed"
            return Outcome(plan.recipe, status, error=plan.error)
        if self._lacks_torch(plan):
            lack = CuwheelsError("It needs the stack's torch.", "Get that built first.")
            return Outcome(plan.name, "skipped", error=lack)
        try:
            build = resolve_task(plan, self._options, self._ctx, self._alone, self._plans)
        except CuwheelsError as error:
            return self._failed(plan, error)
        return self._run(build, self._ctx, self._alone)

    def _start(self, plan: Planned) -> Future[Outcome]:
        """Lock and download here, where Ctrl-C works, and run the rest in a thread."""
        assert isinstance(plan, Plan)
        label = f"{plan.name} {plan.stack_file.name} py{plan.python}"
        ctx = replace(self._ctx, events=self._ctx.events.about(label))

        def ended(outcome: Outcome) -> Outcome:
            if outcome.error:  # the whole error comes in its turn
                ctx.events.note("Failed: " + outcome.error.message.partition("\n")[0])
            ctx.events.end()
            return outcome

        try:
            build = resolve_task(plan, self._options, ctx, self._shared, self._plans)
            compiles = self._wheel_serving(plan) is None
            if not (compiles and up_to_date(build, self._options)):
                install_ahead(build, self._options.runner, compiles, ctx)
        except CuwheelsError as error:
            return self._pool.submit(ended, self._failed(plan, error))
        return self._pool.submit(lambda: ended(self._run(build, ctx, self._shared)))

    def _run(self, build: Build, ctx: Context, services: Services) -> Outcome:
        plan = build.plan
        earlier = self._wheel_serving(plan)
        try:
            result = run_task(build, self._options, ctx, services, earlier)
        except CuwheelsError as error:
            return self._failed(plan, error)
        if isinstance(result, Rehearsal):
            self._mark_torch_missing(plan)
            return Outcome(plan.name, "rehearsed", plan, result)
        if isinstance(result, BuiltWheel):
            self._wheels[wheel_key(plan)] = earlier or result
            self._overlap.learn(plan, result)
            if result.up_to_date:
                return Outcome(plan.name, "up to date", plan, result)
        return Outcome(plan.name, "built", plan, result)

    def _failed(self, plan: Plan, error: CuwheelsError) -> Outcome:
        if isinstance(error, Stopped):
            raise error
        self._has_failed = True
        self._mark_torch_missing(plan)
        return Outcome(plan.name, "failed", plan, error=error)

    def _mark_torch_missing(self, plan: Plan) -> None:
        if plan.recipe.is_torch and self._keep_going:
            self._without_torch.add((plan.stack_file.name, plan.python))

    def _lacks_torch(self, plan: Plan) -> bool:
        return (plan.stack_file.name, plan.python) in self._without_torch

    def _wheel_serving(self, plan: Plan) -> BuiltWheel | None:
        earlier = self._wheels.get(wheel_key(plan))
        if earlier and earlier.serves(plan.python):
            return earlier
        return None
