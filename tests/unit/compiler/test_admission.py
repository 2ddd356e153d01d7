"""The order in which the scheduler admits runs, on a clock that the test sets."""

import random
from dataclasses import dataclass, field

import pytest

from cuwheels.compiler.costs import Cost, Costs
from cuwheels.compiler.scheduler import HEAD_START, Claim, Scheduler, rank_of
from cuwheels.util import GIB


@dataclass
class Machine:
    cores: int
    gib: int
    now: float = 0
    running: dict = field(default_factory=dict)

    def __post_init__(self):
        self.costs = Costs(GIB)
        self.scheduler = Scheduler(self.cores, self.gib * GIB, lambda: self.now)

    def ask(self, name, gib=1, seconds=1, later_gib=0, later_seconds=0):
        label = "cicc", f"{name}.cu", ""
        self.costs.learn(label, Cost(gib * GIB, seconds, later_gib * GIB, later_seconds))
        rank = rank_of(self.costs, label[1], self.now)
        claim = Claim(label, self.costs, lambda: self.running.update({name: claim}), rank)
        self.scheduler.submit(claim)

    def use(self, name, gib):
        return self.scheduler.may_continue(self.running[name], int(gib * GIB))

    def end(self, name):
        self.scheduler.release(self.running.pop(name))


def test_the_longest_waiting_file_goes_first():
    machine = Machine(cores=1, gib=8)
    for name, seconds in {"first": 1, "short": 5, "long": 500}.items():
        machine.ask(name, seconds=seconds)
    machine.end("first")
    assert list(machine.running) == ["long"]


def test_a_short_file_that_has_waited_long_goes_before_a_new_long_one():
    machine = Machine(cores=1, gib=8)
    machine.ask("first")
    machine.ask("short", seconds=5)
    machine.now = 500 * HEAD_START
    machine.ask("long", seconds=500)
    machine.end("first")
    assert list(machine.running) == ["short"]


def test_small_runs_pass_a_large_one_without_delaying_it():
    machine = Machine(cores=16, gib=16)
    seeded = random.Random(1)
    before = [f"before{n}" for n in range(8)]
    for name in before:
        machine.ask(name)
    machine.ask("large", gib=10)
    for n in range(100):
        machine.ask(f"after{n}")
    assert "after0" in machine.running
    while "large" not in machine.running:
        assert set(before) & set(machine.running)
        machine.end(seeded.choice(list(machine.running)))


@pytest.mark.parametrize(("seconds", "running"), [(100, ["a", "other"]), (160, ["a"])])
def test_a_run_that_leaves_no_room_passes_only_if_it_will_end_in_time(seconds, running):
    machine = Machine(cores=2, gib=7)
    machine.ask("a", gib=4, seconds=200, later_gib=2, later_seconds=150)
    machine.use("a", 4)
    machine.use("a", 1.9)
    machine.ask("large", gib=5, seconds=500)
    machine.ask("other", gib=4, seconds=seconds)
    assert list(machine.running) == running


def test_short_runs_stop_passing_when_the_run_before_them_is_overdue():
    machine = Machine(cores=2, gib=7)
    machine.ask("a", gib=2, seconds=100)
    machine.ask("large", gib=5, seconds=500)
    machine.now = 100
    machine.ask("other", gib=4, seconds=1)
    assert list(machine.running) == ["a"]


def test_memory_that_a_run_gives_back_admits_the_next():
    machine = Machine(cores=2, gib=7)
    machine.ask("a", gib=4, later_gib=1)
    machine.ask("b", gib=4, later_gib=1)
    machine.use("a", 4)
    assert list(machine.running) == ["a"]
    machine.use("a", 1)
    assert list(machine.running) == ["a", "b"]


def test_a_run_starts_once_its_peak_will_come_after_the_others_fall():
    machine = Machine(cores=2, gib=7)
    for name in "ab":
        machine.ask(name, gib=4, seconds=100, later_gib=1, later_seconds=60)
    machine.use("a", 1)
    assert list(machine.running) == ["a"]
    machine.now += 1
    machine.use("a", 2.2)
    assert list(machine.running) == ["a", "b"]


def test_a_run_that_has_passed_its_expected_peak_is_not_counted_on_to_fall():
    machine = Machine(cores=2, gib=7)
    for name in "ab":
        machine.ask(name, gib=4, seconds=100, later_gib=1, later_seconds=60)
    machine.use("a", 4.5)
    assert list(machine.running) == ["a"]


def test_a_dip_long_before_the_expected_peak_admits_nothing():
    machine = Machine(cores=2, gib=7)
    machine.ask("a", gib=4, later_gib=1)
    machine.ask("b", gib=4, later_gib=1)
    machine.use("a", 0.5)
    machine.use("a", 0.1)
    assert list(machine.running) == ["a"]


def test_the_run_that_gives_way_is_the_one_that_loses_least():
    machine = Machine(cores=3, gib=8)
    for machine.now, name in enumerate(["oldest", "middle", "newest"]):
        machine.ask(name)
    for name in machine.running:
        machine.use(name, 3)
    assert [machine.use(name, 3) for name in machine.running] == [True, True, False]
