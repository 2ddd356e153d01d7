"""Which plans run side by side, with builds that only pretend."""

import signal
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cuwheels import machine
from cuwheels.build.batch import build_batch
from cuwheels.build.dist import BuiltWheel
from cuwheels.build.options import BuildOptions
from cuwheels.build.overlap import Overlap, builds_at_once, builds_on_disk, compilers_share
from cuwheels.context import Context
from cuwheels.envs.runners.runner import HostRunner, Job, run_job
from cuwheels.errors import BuildFailed, FetchFailed
from cuwheels.machine import ResourceLimits
from cuwheels.model.arch import parse_archs
from cuwheels.model.sources import SourceChoice
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.plan import make_plan
from cuwheels.plan.targets import GpuRequest
from cuwheels.util import GIB

NEWER_TORCH = "torch2.14.1-cu133"
OLDER_CUDA = "torch2.8.0-cu129"
PATIENCE = 60


def plan(python="3.12", stack=DEFAULT_STACK, recipe="causal-conv1d", archs="8.0", pin=0):
    request = GpuRequest(parse_archs(archs), "--archs")
    recipe_file = load_recipe(recipe)
    source = SourceChoice.of(recipe_file.recipe.pin[pin])
    return make_plan(recipe_file, load_stack(stack), request, python, source)


def wheel(tags="cp312-cp312", runner="sandbox", up_to_date=False):
    path = Path(f"a-1-{tags}-linux_x86_64.whl")
    return BuiltWheel(path, SimpleNamespace(runner=runner), up_to_date)


def after(first):
    overlap = Overlap()
    overlap.learn(plan(), first)
    return overlap


def test_other_pythons_and_torches_join_once_the_kernels_are_built():
    assert not Overlap().allows(plan("3.13"), [])
    assert after(wheel()).allows(plan("3.13"), [plan("3.11")])
    assert after(wheel()).allows(plan(stack=NEWER_TORCH), [plan("3.11")])


@pytest.mark.parametrize(
    "other", [{"stack": OLDER_CUDA}, {"archs": "9.0"}, {"pin": 1}, {"recipe": "xformers"}]
)
def test_other_kernels_are_built_alone(other):
    assert not after(wheel()).allows(plan(**other), [])


@pytest.mark.parametrize("first", [{"up_to_date": True}, {"runner": "host"}, {"runner": "image"}])
def test_only_a_build_in_a_work_path_of_its_own_lets_others_join(first):
    assert not after(wheel(**first)).allows(plan("3.13"), [])


def test_a_stacks_first_wheel_comes_before_its_other_pythons():
    assert not after(wheel()).allows(plan("3.13", NEWER_TORCH), [plan("3.12", NEWER_TORCH)])


@pytest.mark.parametrize("tags", ["cp310-abi3", "py3-none"])
def test_the_pythons_that_one_wheel_may_serve_take_turns(tags):
    assert after(wheel(tags)).allows(plan("3.13"), [])
    assert not after(wheel(tags)).allows(plan("3.13"), [plan("3.11")])


def test_a_plan_waits_for_an_earlier_recipe_and_for_its_twin():
    assert not after(wheel()).allows(plan("3.13"), [plan(recipe="xformers")])
    assert not after(wheel()).allows(plan("3.13"), [plan("3.13")])


@pytest.mark.parametrize(
    ("cores", "gib", "builds"), [(1, 64, 1), (8, 64, 8), (8, 10, 3), (8, 2, 1)]
)
def test_cores_and_memory_bound_the_builds(cores, gib, builds):
    assert builds_at_once(ResourceLimits(cores, gib * GIB)) == builds


def test_the_compilers_leave_memory_for_the_build_scripts():
    assert compilers_share(ResourceLimits(8, 10 * GIB), 3) == ResourceLimits(8, 8 * GIB)


def test_the_disk_bounds_the_builds():
    assert builds_on_disk(plan(), 5 * GIB) == 2


@dataclass
class Pretender:
    ctx: Context
    work: dict = field(default_factory=dict)
    """By Python, what its build does."""
    unresolvable: str = ""
    options: BuildOptions = field(default_factory=BuildOptions)
    joined: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)

    def resolve_task(self, plan, options, ctx, services, batch):
        if services.scheduler:
            self.joined.append(plan.python)
        if plan.python == self.unresolvable:
            raise FetchFailed("No lock.", "Retry.")
        return SimpleNamespace(plan=plan)

    def run_task(self, build, options, ctx, services, earlier):
        self.work.get(build.plan.python, lambda: None)()
        abi = f"cp{build.plan.python.replace('.', '')}"
        return wheel(f"{abi}-{abi}")

    def run(self, keep_going=True):
        def report(outcome):
            self.outcomes.append((outcome.plan.python, outcome.status))

        plans = [plan(f"3.{minor}") for minor in range(10, 14)]
        build_batch(plans, self.options, self.ctx, report, keep_going)
        return self.outcomes


@pytest.fixture
def builder(monkeypatch):
    monkeypatch.setattr(machine, "usable_memory", lambda: 64 * GIB)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=99 * GIB))
    pretender = Pretender(Context(jobs=2))
    monkeypatch.setattr("cuwheels.build.batch.resolve_task", pretender.resolve_task)
    monkeypatch.setattr("cuwheels.build.batch.run_task", pretender.run_task)
    monkeypatch.setattr("cuwheels.build.batch.up_to_date", lambda build, options: True)
    return pretender


def until(event):
    def wait():
        assert event.wait(PATIENCE)

    return wait


def fail():
    raise BuildFailed("It failed.", "Fix it.")


def test_outcomes_keep_their_order_when_a_later_build_ends_first(builder):
    last_began = threading.Event()  # with two at once, that is after the end of 3.12
    builder.work = {"3.11": until(last_began), "3.12": fail, "3.13": last_began.set}
    expected = [("3.10", "built"), ("3.11", "built"), ("3.12", "failed"), ("3.13", "built")]
    assert builder.run() == expected


def test_a_failure_lets_earlier_builds_finish_and_starts_no_later_one(builder):
    builder.unresolvable = "3.12"
    with pytest.raises(FetchFailed):
        builder.run(keep_going=False)
    assert builder.outcomes == [("3.10", "built"), ("3.11", "built")]
    assert builder.joined == ["3.11", "3.12"]


def test_a_stop_ends_jobs_and_still_reports_what_had_finished(builder, tmp_path):
    def run_for_ever():
        run_job(HostRunner(), Job(["/bin/sleep", "600"], tmp_path, {}, []), tmp_path / "log")

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        run_for_ever()

    builder.work = {"3.11": run_for_ever, "3.13": interrupt}
    with pytest.raises(KeyboardInterrupt):
        builder.run()
    assert builder.outcomes == [("3.10", "built"), ("3.12", "built")]


def test_one_job_means_one_build_at_a_time(builder):
    builder.ctx = Context(jobs=1)
    assert len(builder.run()) == 4
    assert builder.joined == []


@pytest.mark.parametrize("option", [{"use_cache": False}, {"cluster": "tcp://127.0.0.1:1"}])
def test_some_options_mean_one_build_at_a_time(builder, option):
    builder.options = replace(builder.options, **option)
    assert len(builder.run()) == 4
    assert builder.joined == []
