"""Which checks run, and what their findings do to the report. The wheels hold no binaries."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.projects import NO_PIN, write_recipe
from support.wheels import made_up_wheel, repack

from cuwheels.check.checker import check
from cuwheels.check.distribution import read_wheel
from cuwheels.check.stack_target import StackTarget
from cuwheels.check.user_target import UserTarget
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import UserEnv
from cuwheels.machine import Hardware
from cuwheels.model.findings import Code, Finding, errors_in
from cuwheels.model.platforms import PRIMARY_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.plan import make_plan

TAG = "py3-none-manylinux_2_28_x86_64"


@pytest.fixture
def read(tmp_path):
    """Make a well-formed wheel, and read it."""

    def read(name="a", requires=(), tag=TAG, plan=None):
        raw = made_up_wheel(tmp_path / "raw", name, "1.0", None, tag, requires)
        return read_wheel(repack(raw, tmp_path), plan)

    return read


def environment(tmp_path, dists):
    return {
        "ctx": Context(),
        "machine": "x86_64",
        "python": "3.12",
        "site_packages": tmp_path / "site-packages",
        "packages": {"torch": "2.12.0"},
        "interpreter": None,
        "loaded": [],
        "added": dists,
    }


def on_a_stack(tmp_path, *dists, skipped=None, **fields):
    shared = environment(tmp_path, dists) | fields
    target = StackTarget(platform=PRIMARY_PLATFORM, system=tmp_path, **shared)
    return check(dists, target, skipped or {})


def for_a_user(tmp_path, *dists, glibc="2.35"):
    user = UserEnv(Path("python"), "3.12", {}, None, [], tmp_path, "x86_64", glibc)
    target = UserTarget(user=user, torch=None, hardware=Hardware(), **environment(tmp_path, dists))
    return check(dists, target)


def statuses(report):
    return {each.name: each.status for each in report.checks}


def errors(report):
    return [finding.code for finding in errors_in(report.findings)]


def test_what_no_recipe_describes_is_unknown_and_never_passed(tmp_path, read):
    assert statuses(on_a_stack(tmp_path, read())) == {
        "requirements": "passed",
        "archive": "passed",
        "device code": "unknown",
        "platform tag": "passed",
        "Python tag": "passed",
        "linking": "passed",
    }


def test_a_recipe_adds_the_checks_of_what_it_promises(tmp_path, read):
    promises = {"contents": ["a/_C.so"], "torch-abi": "stable", "name": "a"}
    recipe_file = load_recipe(str(write_recipe(tmp_path, NO_PIN, wheel=promises)))
    report = on_a_stack(tmp_path, read(plan=make_plan(recipe_file, load_stack(DEFAULT_STACK))))
    assert statuses(report)["torch ABI"] == "passed"
    assert errors(report) == [Code.CONTENTS, Code.NO_KERNEL_IMAGE]


@pytest.mark.parametrize(
    ("wheel", "code"),
    [
        ({"requires": ["torch==2.11.0"]}, Code.REPLACES_TORCH),
        ({"tag": "cp311-cp311-manylinux_2_28_x86_64"}, Code.PYTHON_TAG),
    ],
)
@pytest.mark.parametrize("judge", [on_a_stack, for_a_user])
def test_a_stack_and_a_user_get_the_same_code(tmp_path, read, judge, wheel, code):
    assert errors(judge(tmp_path, read(**wheel))) == [code]


def test_wheels_are_judged_as_a_set(tmp_path, read):
    assert errors(on_a_stack(tmp_path, read("a", ["b>=2"]), read("b"))) == [Code.VERSION_CONFLICT]


@pytest.mark.parametrize(
    ("marker", "codes"),
    [
        ("python_full_version >= '3.12.4'", [Code.REPLACES_TORCH]),
        ("sys_platform == 'win32'", []),
        ("extra == 'old'", []),
    ],
)
def test_only_a_requirement_that_applies_counts(tmp_path, read, marker, codes):
    assert errors(on_a_stack(tmp_path, read(requires=[f"torch<2; {marker}"]))) == codes


def test_a_skipped_check_keeps_its_reason(tmp_path, read):
    reason = Finding(Code.UNRESOLVED, "Files were left out.", "Build it.", "unknown")
    report = on_a_stack(tmp_path, read(), skipped={"linking": reason})
    assert statuses(report)["linking"] == "unknown"
    assert report.findings_of("linking") == [reason]


def test_no_code_of_a_faulty_wheel_is_run(tmp_path, read):
    cannot_run_anything = object()
    report = on_a_stack(tmp_path, read(requires=["torch<2"]), workspace=cannot_run_anything)
    assert statuses(report)["smoke test and GPU check"] == "unknown"


def test_a_wheel_for_another_python_is_not_linked_against_this_one(tmp_path, read):
    assert "linking" in statuses(for_a_user(tmp_path, read("a")))
    assert "linking" not in statuses(for_a_user(tmp_path, read("b", tag="cp311-cp311-any")))


def test_a_users_glibc_has_to_be_as_new_as_the_tag(tmp_path, read):
    assert errors(for_a_user(tmp_path, read(), glibc="2.17")) == [Code.GLIBC]


def test_a_user_installs_by_the_file_name_and_a_stack_also_reads_wheel(tmp_path, read):
    path = read(tag="cp310-cp310-manylinux_2_28_x86_64").path
    renamed = read_wheel(path.rename(tmp_path / f"a-1.0-{TAG}.whl"))
    assert errors(for_a_user(tmp_path, renamed)) == []
    assert errors(on_a_stack(tmp_path, renamed)) == [Code.METADATA]


@pytest.mark.parametrize(("allowed", "codes"), [(">=3.12.4", []), ("<3.12", [Code.PYTHON_TAG])])
def test_a_user_needs_the_python_that_a_wheel_requires(tmp_path, read, allowed, codes):
    assert errors(for_a_user(tmp_path, replace(read(), requires_python=allowed))) == codes
