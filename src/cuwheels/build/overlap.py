"""Which wheels may be built at the same time, and how many."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from packaging.utils import parse_wheel_filename

from cuwheels.build.dist import BuiltWheel
from cuwheels.build.options import REAL, BuildOptions
from cuwheels.machine import ResourceLimits
from cuwheels.plan.plan import Plan
from cuwheels.util import GIB

# Allowances for one build. Its build script and its checks import torch outside the scheduler.
UNSCHEDULED_MEMORY = GIB
HOST_COMPILER_MEMORY = 2 * GIB
# A recipe's figure is the least that it needs, and leaves out the copies that are checked.
SPARE_DISK_GIB = 2
# Host and image builds share a directory, so they cannot run concurrently.
PARALLEL_RUNNERS = ("container", "sandbox")
WheelKey = tuple[str, str, str, str]


@dataclass
class Overlap:
    """What this run has built, and so which plans are likely to need only host code."""

    _compiled: set[Hashable] = field(default_factory=set)
    _for_one_python: set[WheelKey] = field(default_factory=set)

    def learn(self, plan: Plan, built: BuiltWheel) -> None:
        """Take note of a wheel. One that was up to date says nothing about the cache."""
        if built.up_to_date or built.report.runner not in PARALLEL_RUNNERS:
            return
        self._compiled.add(_kernels_key(plan))
        if all(tag.abi.startswith("cp") for tag in parse_wheel_filename(built.wheel.name)[3]):
            self._for_one_python.add(wheel_key(plan))

    def allows(self, plan: Plan, unfinished: Sequence[Plan]) -> bool:
        """Whether `plan` may start before the `unfinished` plans that come before it."""
        return _kernels_key(plan) in self._compiled and not any(
            self._waits_for(plan, earlier) for earlier in unfinished
        )

    def _waits_for(self, plan: Plan, earlier: Plan) -> bool:
        if earlier.name != plan.name:
            return True  # it may require that recipe
        if wheel_key(earlier) != wheel_key(plan):
            return False
        # A stack's first wheel may serve this Python too, and it compiles the kernels that
        # include this torch's headers.
        return wheel_key(plan) not in self._for_one_python or earlier.python == plan.python


def wheel_key(plan: Plan) -> WheelKey:
    """What the plans that one abi3 wheel could serve have in common."""
    return plan.name, plan.stack_file.name, plan.version, plan.platform.name


def most_at_once(plans: Sequence[Plan], options: BuildOptions, limits: ResourceLimits) -> int:
    """How many of a batch's builds may run at the same time."""
    # With --env the order of installing matters, and a cluster connection has one toolchain.
    if options.mode != REAL or options.user or options.cluster or not options.use_cache:
        return 1
    if options.on_failure:  # it takes over the terminal
        return 1
    # A recipe's first build compiles the kernels, and runs alone.
    later_builds = max(Counter(plan.name for plan in plans).values(), default=0) - 1
    return max(1, min(later_builds, builds_at_once(limits)))


def builds_at_once(limits: ResourceLimits) -> int:
    """How many builds each get a core, and the memory to use it."""
    return max(1, min(limits.cores, limits.memory // (UNSCHEDULED_MEMORY + HOST_COMPILER_MEMORY)))


def compilers_share(limits: ResourceLimits, builds: int) -> ResourceLimits:
    """What is left for the scheduler. `limits` already allows for one build."""
    return ResourceLimits(limits.cores, limits.memory - (builds - 1) * UNSCHEDULED_MEMORY)


def builds_on_disk(plan: Plan, free: int) -> int:
    return int(free / GIB / (plan.recipe.cost.disk_gib + SPARE_DISK_GIB))


def _kernels_key(plan: Plan) -> Hashable:
    tools = plan.stack.cuda, plan.stack.gcc, plan.platform.name
    return plan.name, plan.pin.identity, plan.variant, plan.targets, tools
