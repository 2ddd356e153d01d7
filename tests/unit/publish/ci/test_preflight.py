"""`cuwheels preflight`, as a workflow runs it."""

import os

import pytest
from support.commands import in_process
from support.http import mock_service
from support.mock_services import TOKEN, GitHubWithActions

from cuwheels.publish import github_api

SOURCE_STACK = "torch2.12.0-cu133-source"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    with mock_service(GitHubWithActions(tmp_path)) as service:
        own = {"ACTIONS": "true", "REPOSITORY": "me/wheels", "TOKEN": TOKEN, "API_URL": service.url}
        for name, value in own.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        monkeypatch.delenv("GH_TOKEN", raising=False)
        monkeypatch.setattr(github_api, "SECONDS_BETWEEN_WRITES", 0)
        yield service


def preflight(*arguments):
    return in_process("preflight", *arguments, "--to", "github://me/wheels", "--json")


def test_a_sound_repository_gets_its_jobs_and_keeps_no_trace(repository):
    run = preflight("xformers", "--archs", "9.0").json
    assert [job["recipe"] for job in run["packages"]["wheels"]] == ["xformers"]
    assert "--allow-partial" in run["publish"]
    assert run["url"] == "https://me.example.invalid/wheels"
    assert run["can_attest"]
    assert repository.notes == {}
    assert repository.tags == set()


@pytest.mark.parametrize(
    ("setting", "value", "advice"),
    [
        ("pages", None, "Settings > Pages"),
        ("pages", {"build_type": "legacy"}, "Settings > Pages"),
        ("deploying_branches", ["master"], "Settings > Environments"),
        ("is_immutable", True, "Enable release immutability"),
        ("is_empty", True, "Commit a file"),
        ("is_read_only", True, "contents: write"),
    ],
)
def test_a_setting_that_would_fail_at_the_end_is_named(repository, setting, value, advice):
    setattr(repository, setting, value)
    result = preflight("xformers")
    assert result.code == 1
    assert advice in result.stderr


def test_a_private_repository_is_not_attested(repository):
    repository.is_private = True
    result = preflight("xformers")
    assert result.json["can_attest"] is False
    assert "installers need a login" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["mslk"], "cuwheels lock mslk"),
        (["mamba-ssm", "--python=3.13"], "cuwheels lock mamba-ssm --stack torch2.12.0-cu133"),
    ],
)
def test_a_named_recipe_has_to_be_pinned_and_locked(repository, arguments, advice):
    assert advice in preflight(*arguments).stderr


def test_all_leaves_out_what_is_not_pinned(repository):
    result = preflight("--all")
    recipes = [job["recipe"] for job in result.json["packages"]["wheels"]]
    assert "xformers" in recipes
    assert "mslk" not in recipes
    assert "Skipped mslk" in result.stderr


def test_too_many_jobs_are_refused(repository, monkeypatch):
    monkeypatch.setattr("cuwheels.publish.ci.preflight.MOST_JOBS", 1)
    assert "needs 2 jobs" in preflight("xformers", "flash-attn").stderr


def test_a_stacks_own_torch_is_built_once_before_its_packages(repository):
    run = preflight("xformers", "causal-conv1d", "--stack", SOURCE_STACK).json
    assert [job["recipe"] for job in run["torch"]["wheels"]] == ["torch"]
    assert [job["needs_torch"] for job in run["packages"]["wheels"]] == [True, True]


def test_compile_results_come_only_from_the_default_branch(repository):
    name = "results xformers torch2.12.0-cu133 all 1"
    for run in (1, 2, 3, 4):
        (artifact := repository.artifacts / f"{run}/{name}").mkdir(parents=True)
        os.utime(artifact, (run, run))
    repository.runs = {3: {"head_branch": "other"}, 4: {"head_repository_id": 2}}
    (job,) = preflight("xformers").json["packages"]["wheels"]
    assert job["earlier"] == {"run": 2, "pattern": name}


def test_a_job_resumes_only_from_its_own_stacks_compile_results(repository):
    own = "results xformers torch2.12.0-cu133"
    for run, name in enumerate([f"{own} 1-of-2 1", "results xformers other all 1"], start=1):
        (artifact := repository.artifacts / f"{run}/{name}").mkdir(parents=True)
        os.utime(artifact, (run, run))
    (job,) = preflight("xformers").json["packages"]["wheels"]
    assert job["earlier"] == {"run": 1, "pattern": f"{own} *"}
    (job,) = preflight("xformers", "--stack=newest").json["packages"]["wheels"]
    assert job["earlier"] is None
