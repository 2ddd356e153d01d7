"""From options such as `--ref`, `--source` and `--all` to plans."""

import re
import shutil
from pathlib import Path

import pytest
from support.commands import in_process
from support.environments import PYTHON, described_environment
from support.http import serving
from support.projects import NO_PIN, ROOT, copy_stack, tiny_index, tiny_repository, write_recipe
from support.scripted import kernels_repository
from support.trees import git

from cuwheels.context import Context
from cuwheels.plan import planner
from cuwheels.plan.catalog import DEFAULT_STACK
from cuwheels.plan.planner import Request, plan_suitable

TAG = "torch2.12.0.cu133"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A repository that has moved on to 1.1, with a pull request; and an index that has 1.0."""
    pin = tiny_repository(tmp_path)
    repository = Path(pin["git"])
    (repository / "version.txt").write_text("1.1\n")
    git(repository, "add", "version.txt")
    git(repository, "commit", "-m", "Start 1.1")
    git(repository, "tag", "v1.1")
    git(repository, "branch", "next")
    git(repository, "update-ref", "refs/pull/7/head", "HEAD")
    tiny_index(tmp_path / "index")
    recipe = write_recipe(tmp_path, pin | {"version": "0.9"}, **{"version-file": "version.txt"})
    monkeypatch.setenv("CUWHEELS_CACHE", str(tmp_path / "cache"))
    with serving(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        yield repository, lambda *options: in_process("plan", recipe, *options, "--json")


@pytest.mark.parametrize("ref", ["1.1", "v1.1", "next", "pull/7/head", "refs/pull/7/head", None])
def test_a_git_ref_shows_its_commit_in_the_version(upstream, ref):
    repository, plan = upstream
    commit = git(repository, "rev-parse", "HEAD")
    assert plan("--ref", ref or commit).build["version"] == f"1.1+g{commit[:7]}.{TAG}"


def test_a_release_comes_from_its_sdist_and_the_pin_is_itself(upstream):
    _, plan = upstream
    assert plan("--ref", "1.0").build["version"] == f"1.0+{TAG}"
    assert plan("--ref", "v1.0").build["version"] == f"0.9+{TAG}"
    assert plan().build["version"] == f"0.9+{TAG}"


@pytest.mark.parametrize("ref", ["nonesuch", "--upload-pack=false"])
def test_an_unknown_ref_never_falls_back_to_a_branch(upstream, ref):
    assert f"has no ref '{ref}'" in upstream[1](f"--ref={ref}").stderr


def test_a_local_tree_is_known_by_its_content(upstream):
    repository, plan = upstream
    (repository / ".gitignore").write_text("build\n")

    def version():
        return plan("--source", repository).build["version"]

    first = version()
    assert re.fullmatch(rf"1\.1\+src[0-9a-f]{{7}}\.{TAG}", first)
    (repository / "build").write_text("ignored")
    (repository / "setup.py").touch()
    assert version() == first
    (repository / "third_party/common/constants.h").write_text("not committed")
    assert version() != first


@pytest.mark.parametrize("kind", ["recipe", "stack"])
def test_two_files_of_one_name_are_refused(tmp_path, kind):
    stack = ROOT / "stacks/torch2.12.0-cu133.toml"
    arguments = []
    if kind == "stack":
        arguments.append("xformers")
    for directory in (tmp_path / "a", tmp_path / "b"):
        directory.mkdir()
        recipe = write_recipe(directory, NO_PIN)
        own_stack = shutil.copy(stack, directory)
        arguments += [recipe] if kind == "recipe" else ["--stack", own_stack]
    result = in_process("build", *arguments)
    assert result.code == 2
    assert f"are both the {kind}" in result.stderr


def test_several_stacks_and_pythons_give_one_build_each():
    stacks = "--stack", DEFAULT_STACK, "--stack", "torch2.14.1-cu133"
    builds = in_process("plan", "--python", "3.12,3.13", "xformers", *stacks, "--json").json
    assert [(build["stack"], build["python"]) for build in builds["builds"]] == [
        (stack, python) for stack in stacks[1::2] for python in ("3.12", "3.13")
    ]


def test_all_names_what_it_skips_and_stops_at_any_other_error(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (recipes := tmp_path / "cuwheels/recipes").mkdir(parents=True)
    pin = {"version": "1.0", "sdist-sha256": "0" * 64}
    write_recipe(recipes, pin | {"torch": "<1"})
    (skipped,) = in_process("plan", "--all", "--json").json["skipped"]
    assert "tiny-ext has no pin" in skipped["reason"]
    assert "no wheel for Python 3.99" in in_process("plan", "--all", "--python", "3.99").stderr
    stack = copy_stack(tmp_path, "torch2.11.0-cu130")
    stack.write_text(stack.read_text().replace('gcc = "13"', 'gcc = "99"'))
    result = in_process("plan", "--all", "--stack", DEFAULT_STACK, "--stack", stack)
    assert result.code == 2
    assert "gcc 99 is too new" in result.stderr


def test_a_stacks_own_torch_is_planned_whole_whatever_the_others_serve():
    request = Request(stacks=[f"{DEFAULT_STACK}-source"], archs="9.0")
    torch, other, *_ = plan_suitable(request, Context())[0]
    assert torch.version == "2.12.0+cu133"
    assert other.version.endswith(".sm90")


def test_a_version_can_follow_the_name():
    assert in_process("plan", "xformers == 0.0.35", "--json").build["version"] == f"0.0.35+{TAG}"


@pytest.mark.parametrize(("driver", "stack"), [("550.54", "cu126"), ("580", "cu133")])
def test_the_driver_picks_the_cuda(driver, stack):
    build = in_process("plan", "xformers", "--driver", driver, "--json").build
    assert build["stack"] == f"torch2.12.0-{stack}"
    assert build["driver"] <= float(driver)


def test_a_cpu_torch_is_offered_its_twin(tmp_path):
    venv = described_environment(tmp_path, "2.12.0+cpu", "2.12.0+cpu", None)
    result = in_process("plan", "xformers", "--env", venv)
    assert result.code == 2
    assert f"--stack {DEFAULT_STACK} --python {PYTHON}" in result.stderr


def test_a_plan_says_what_it_needs():
    text = in_process("plan", "causal-conv1d", "--archs", "H100").stdout
    assert "Source: the sdist of causal-conv1d" in text
    assert "Driver: 580 or later" in text
    assert "4.1 GB, for gcc and CUDA, torch" in text
    assert "In the cache from earlier builds: 0 of" in text


def test_a_relative_repository_is_found_from_the_recipe(tmp_path):
    pin = tiny_repository(tmp_path)
    recipe = write_recipe(Path(pin["git"]), pin | {"git": "."})
    assert (
        in_process("plan", recipe, "--ref", "HEAD", "--json").build["version"].startswith("1.0+g")
    )


def test_a_branch_is_resolved_once_for_all_pythons_and_ci_jobs(tmp_path, monkeypatch):
    pin = kernels_repository(tmp_path)
    tree = tmp_path / "tiny"
    git(tree, "checkout", "-b", "moving")
    select_ref = planner.select_ref

    def and_then_push(*arguments):
        found = select_ref(*arguments)
        git(tree, "commit", "--allow-empty", "--message", "Move on")
        return found

    monkeypatch.setattr(planner, "select_ref", and_then_push)
    options = "--ref", "moving", "--python", "3.12,3.13", "--json"
    planned = in_process("plan", write_recipe(tmp_path, pin), *options).json
    assert {build["version"] for build in planned["builds"]} == {f"1.0+g{pin['commit'][:7]}.{TAG}"}
    assert f"--ref={pin['commit']}" in planned["jobs"]["wheels"][0]["arguments"]
