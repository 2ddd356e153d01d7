import re
from dataclasses import replace

import pytest
from packaging.tags import parse_tag
from support.commands import in_process
from support.projects import NO_PIN, ROOT, write_recipe
from support.wheels import RECORD, made_up_wheel

from cuwheels.model.listing import read_listing
from cuwheels.model.platforms import ARM, PRIMARY_PLATFORM, parse_platforms, tags_for_machine
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.plan import make_plan
from cuwheels.publish.ci.jobs import unpublished
from cuwheels.publish.offers import offers_of

FOR_ARM = "--platform", "linux-aarch64"


def planned(*arguments):
    return in_process("plan", *arguments, "--json").json["builds"]


def test_no_other_module_names_a_processor():
    files = [p for p in (ROOT / "src").rglob("*") if p.suffix in (".py", ".html", ".md", ".js")]
    naming = [p.name for p in files if re.search("(?i)x86|linux-64|aarch64", p.read_text())]
    assert naming == ["platforms.py"]


@pytest.mark.parametrize(
    ("platform", "suits"),
    [
        ("any", True),
        ("linux_x86_64", True),
        ("manylinux2014_x86_64", True),
        ("manylinux_2_28_x86_64", True),
        ("manylinux_2_28_aarch64", False),
        ("musllinux_1_2_x86_64", False),
        ("macosx_11_0_x86_64", False),
    ],
)
def test_which_tags_suit_a_processor(platform, suits):
    assert bool(tags_for_machine(parse_tag(f"py3-none-{platform}"), "x86_64")) == suits


def test_a_recipe_varies_by_platform(tmp_path):
    override = {"platform": ARM.name, "build": {"env": {"ONLY_THERE": "1"}}}
    path = write_recipe(tmp_path, NO_PIN, build={"env": {"CPU": "${machine}"}}, override=[override])
    recipe_file = load_recipe(str(path))
    stack_file = load_stack(DEFAULT_STACK)
    here = make_plan(recipe_file, stack_file).build_env
    there = make_plan(recipe_file, stack_file, platform=ARM).build_env
    assert here["CPU"] == "x86_64"
    assert "ONLY_THERE" not in here
    assert there["CPU"] == "aarch64"
    assert there["ONLY_THERE"] == "1"


def test_an_unknown_platform_in_a_recipe_is_refused(tmp_path):
    path = write_recipe(tmp_path, NO_PIN, override=[{"platform": "linux-x86-64"}])
    result = in_process("plan", path)
    assert result.code == 2
    assert "the platforms are linux-x86_64" in result.stderr


def test_an_index_keeps_each_platforms_wheels_apart(tmp_path):
    recipe_file = load_recipe(str(write_recipe(tmp_path, NO_PIN)))
    plan = make_plan(recipe_file, load_stack(DEFAULT_STACK))
    tag = f"cp312-cp312-{ARM.manylinux_tag('2.28')}"
    made_up_wheel(tmp_path / "dist", "tiny_ext", plan.version, RECORD, tag, platform=ARM.name)
    assert in_process("index", tmp_path / "dist", "--out", tmp_path / "site").code == 0
    listing = read_listing((tmp_path / "site/wheels.json").read_bytes(), "the site")

    (offer,) = offers_of(listing, DEFAULT_STACK, list(listing.wheels))
    assert offer.platform == ARM
    assert "platform_machine == 'aarch64'" in offer.uv_project()
    assert unpublished([plan, replace(plan, platform=ARM)], listing) == [plan]


@pytest.mark.parametrize("text", ["linux-aarch64", "aarch64", "linux/arm64", "Linux_AARCH64 "])
def test_the_usual_names_of_a_platform_are_understood(text):
    assert parse_platforms([text]) == [ARM]


def test_several_platforms_may_be_named_in_one_word():
    assert parse_platforms(["x86-64,arm64", "amd64"]) == [PRIMARY_PLATFORM, ARM]


def test_arm_serves_the_gpus_that_exist_there():
    plan = make_plan(load_recipe("flash-attn"), load_stack(DEFAULT_STACK), platform=ARM)
    assert list(map(str, plan.served_by)) == ["9.0", "10.0", "10.3", "11.0", "12.1"]
    assert "11.0" in map(str, plan.targets)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["torch"], "cannot be"),
        (["triton"], "cannot be"),
        (["causal-conv1d", "--stack", "torch2.8.0-cu129"], "JetPack 6 is not served"),
    ],
)
def test_plan_says_what_cannot_be_built_for_arm(arguments, reason):
    result = in_process("plan", *arguments, *FOR_ARM)
    assert result.code == 2
    assert reason in result.stderr


def test_each_platform_has_ci_jobs_of_its_own():
    asked = "causal-conv1d", "--platform", "x86_64,aarch64", "--json"
    jobs = in_process("plan", *asked).json["jobs"]["wheels"]
    assert [job["name"] for job in jobs] == ["causal-conv1d", "causal-conv1d-aarch64"]
    for job in jobs:
        (build,) = planned(*job["arguments"])
        assert build["platform"] == job["platform"]
