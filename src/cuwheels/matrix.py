"""Going through a command's plans: which run side by side, and what a failure stops."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

from cuwheels.build import BuildOptions, BuiltWheel
from cuwheels.compiler.layer import other_machines
from cuwheels.compiler.scheduler import Scheduler
from cuwheels.context import Context, Events
from cuwheels.errors import CuwheelsError, Stopped, Unsuited
from cuwheels.model.lock import Lock
from cuwheels.overlap import Overlap, builds_at_once, builds_on_disk, compilers_share
from cuwheels.plan import Plan
from cuwheels.planner import Skipped
from cuwheels.platforms import DEFAULT_PLATFORM
from cuwheels.rehearse import Rehearsal
from cuwheels.side_by_side import run_in_order
from cuwheels.userenv.environment import UserEnv

Planned = Plan | Skipped


@dataclass(frozen=True)
class BuildOutcome:
    recipe: str
    status: Literal["built", "up to date", "rehearsed", "failed", "skipped"]
    plan: Plan | None = None
    built: BuiltWheel | None = None
    error: CuwheelsError | None = None
    rehearsal: Rehearsal | None = None


OnOutcome = Callable[[BuildOutcome], None]


class PlanBuilder(Protocol):
    """What `builder.Builder` does with one plan."""

    options: BuildOptions
    ctx: Context
    user: UserEnv | None
    is_rehearsal: bool

    def build(self, plan: Plan) -> BuiltWheel: ...

    def rehearse(self, plan: Plan) -> Rehearsal: ...

    def prepare(
        self, plan: Plan, options: BuildOptions, events: Events
    ) -> Callable[[], BuiltWheel]: ...


@dataclass
class Matrix:
    builder: PlanBuilder
    planned: Sequence[Planned]
    goes_on: bool
    """Whether the later plans are still wanted after a failure."""
    _overlap: Overlap = field(default_factory=Overlap)
    _without_torch: set[tuple[str, str]] = field(default_factory=set)
    _is_ending: bool = False

    def run(self, report: OnOutcome) -> None:
        """Call `report` with each outcome, in the order of the plans and in this thread."""
        if (most := self._most_at_once()) == 1:
            for each in self.planned:
                report(self._run_alone(each))
            return
        options, ctx = self.builder.options, self.builder.ctx
        share = compilers_share(ctx.limits, most)
        no_toolchain = Lock(platform=DEFAULT_PLATFORM.name, request={})  # only a cluster needs one
        # Uploads to a remote cache are waited for in this thread, which a stop can interrupt.
        with other_machines(no_toolchain, options.remote, None, ctx.events) as others:
            shared = replace(options, scheduler=Scheduler(share.cores, share.memory), others=others)
            may_join, prepare = partial(self._may_join, most), partial(self._prepare, shared)
            run_in_order(self.planned, may_join, self._run_alone, prepare, report)

    def _most_at_once(self) -> int:
        builder, options = self.builder, self.builder.options
        # With --env the order of installing counts, and a cluster connection has one toolchain.
        if builder.is_rehearsal or builder.user or options.cluster or not options.use_cache:
            return 1
        if options.on_failure:  # it takes over the terminal
            return 1
        names = Counter(each.name for each in self.planned if isinstance(each, Plan))
        later = max(names.values(), default=0) - 1
        return min(later, builds_at_once(builder.ctx.limits)) if later > 1 else 1

    def _may_join(self, most: int, each: Planned, before: list[Planned], running: int) -> bool:
        if isinstance(each, Skipped) or self._is_ending or self._lacks_torch(each):
            return False
        if not self._overlap.allows(each, [plan for plan in before if isinstance(plan, Plan)]):
            return False
        free = shutil.disk_usage(self.builder.ctx.cache.directory("work")).free
        return running < min(most, builds_on_disk(each, free))

    def _run_alone(self, each: Planned) -> BuildOutcome:
        if isinstance(each, Skipped):
            is_unsuited = isinstance(each.error, Unsuited)
            return BuildOutcome(
                each.recipe, "skipped" if is_unsuited else "failed", error=each.error
            )
        if self._lacks_torch(each):
            error = CuwheelsError("It needs the stack's torch.", "Get that built first.")
            return BuildOutcome(each.name, "skipped", error=error)
        work = self.builder.rehearse if self.builder.is_rehearsal else self.builder.build
        return self._attempt(each, lambda: work(each))

    def _prepare(self, shared: BuildOptions, plan: Planned) -> Callable[[], BuildOutcome]:
        assert isinstance(plan, Plan)
        label = f"{plan.name} {plan.stack_file.name} py{plan.python}"
        events = self.builder.ctx.events.about(label)

        def ended(outcome: BuildOutcome) -> BuildOutcome:
            if outcome.error:  # the whole error comes in its turn
                events.note("Failed: " + outcome.error.message.partition("\n")[0])
            events.end()
            return outcome

        try:
            rest = self.builder.prepare(plan, shared, events)
        except CuwheelsError as error:
            failure = ended(self._outcome(plan, error))
            return lambda: failure
        return lambda: ended(self._attempt(plan, rest))

    def _attempt(self, plan: Plan, work: Callable[[], BuiltWheel | Rehearsal]) -> BuildOutcome:
        try:
            return self._outcome(plan, work())
        except CuwheelsError as error:
            return self._outcome(plan, error)

    def _outcome(self, plan: Plan, result: BuiltWheel | Rehearsal | CuwheelsError) -> BuildOutcome:
        """Describe a result, and note what it means for the other plans."""
        if isinstance(result, Stopped):
            raise result
        if isinstance(result, BuiltWheel):
            self._overlap.learn(plan, result)
            status: Literal["up to date", "built"] = "up to date" if result.up_to_date else "built"
            return BuildOutcome(plan.name, status, plan, result)
        if plan.recipe.is_torch and self.goes_on:
            self._without_torch.add((plan.stack_file.name, plan.python))
        if isinstance(result, Rehearsal):
            return BuildOutcome(plan.name, "rehearsed", plan, rehearsal=result)
        self._is_ending = not self.goes_on
        return BuildOutcome(plan.name, "failed", plan, error=result)

    def _lacks_torch(self, plan: Plan) -> bool:
        return (plan.stack_file.name, plan.python) in self._without_torch
