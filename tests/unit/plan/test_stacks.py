"""New stacks, and the stack for a user's torch."""

import pytest
from support.commands import in_process
from support.environments import PYTHON, described_environment

from cuwheels import machine
from cuwheels.fetch import conda, pypi
from cuwheels.model.arch import Arch, parse_archs
from cuwheels.model.facts import miscompiles_of_toolkit
from cuwheels.plan.catalog import StackFile, load_recipe
from cuwheels.plan.plan import make_plan
from cuwheels.plan.stacks import new_stack


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--torch 2.12.0 --cuda 12.9", "built for CUDA 13, which a CUDA 12.9 toolkit cannot"),
        ("--torch 2.12.0+cu126 --cuda 13.3", "built for CUDA 12"),
        ("--torch 2.16.0 --cuda 13.3 --python 3.12 3.10", "no wheel for Python 3.10"),
        ("--torch 2.7.1 --cuda 12.6 --archs 12.0", "12.0 is too new for CUDA 12.6"),
        ("--torch 2.13.0 --cuda 13.3 --archs 7.0", "removed everything below 7.5"),
        ("--torch 2.8.0 --cuda 12.8 --archs 12.0f", "need CUDA 12.9"),
        ("--torch 2.7.1 --cuda 12.6 --gcc 14", "gcc 14 is too new for CUDA 12.6"),
        ("--torch 2.7.1 --cuda 11.8", "bad value for 'cuda'"),
        ("--torch newest --cuda 13.3", "neither one version nor"),
        ("--torch numpy-2.0-py3-none-any.whl --cuda 13.3", "not named like a torch wheel"),
        ("--cuda 13.3", "needs --torch"),
        ("--torch 2.99.0", "not known which CUDA"),
        ("--torch 2.12.0 --cuda 13.3 --python 3.11", "is already a stack"),
    ],
)
def test_an_impossible_stack_is_refused_with_no_network(monkeypatch, options, reason):
    monkeypatch.delattr(conda, "solve")
    monkeypatch.delattr(pypi, "resolve")
    result = in_process("lock", *options.split())
    assert result.code == 2, result.stderr
    assert reason in result.stderr


def test_a_new_stack_takes_the_usual_gpus_and_gcc_that_its_toolkit_allows():
    stack = new_stack(["2.7"], "12.3")
    assert stack.torch == "2.7.0"
    assert stack.gcc == "12"
    assert max(stack.gpus) == Arch(9, 0)


def test_a_nightly_comes_from_its_own_index_and_gives_a_valid_version(tmp_path):
    stack = new_stack(["2.10.0.dev20250901"], "12.9")
    assert stack.torch_index == "https://download.pytorch.org/whl/nightly/cu129"
    plan = make_plan(load_recipe("xformers"), StackFile(tmp_path / "s.toml", stack))
    assert plan.version == "0.0.35+torch2.10.0.dev20250901.cu129"


def test_plan_says_where_reproducibility_is_unproven():
    assert "unproven" in in_process("plan", "flash-attn", "--stack", "torch2.12.0-cu126").stdout
    assert "unproven" not in in_process("plan", "flash-attn", "--stack", "torch2.8.0-cu129").stdout


@pytest.mark.parametrize(
    ("torch", "stack"),
    [
        (("2.12.0", "2.12.0+cu130", "13.0"), "torch2.12.0-cu133"),
        (("2.12.0+cu126", "2.12.0+cu126", "12.6"), "torch2.12.0-cu126"),
        (("2.12.0+cu132", "2.12.0+cu132", "13.2"), "torch2.12.0-cu133-cu132"),
        (("2.13.0", "2.13.0+cu130", "13.0"), "torch2.13.0-cu133"),
        (("2.11.0", "2.11.0+cu130", "13.0"), "torch2.11.0-cu133"),
        (("2.8.0", "2.8.0+cu128", "12.8"), "torch2.8.0-cu129"),
        (("2.10.0", "2.10.0+cu128", "12.8"), "torch2.10.0-cu128"),
    ],
)
def test_the_stack_and_gpus_follow_the_environment(tmp_path, monkeypatch, torch, stack):
    monkeypatch.setattr(machine, "gpu_capabilities", lambda: ["8.9"])
    venv = described_environment(tmp_path, *torch)
    planned = in_process("plan", "flash-attn", "--env", venv, "--json").build
    assert planned["stack"] == stack
    assert planned["python"] == PYTHON
    assert planned["gpus_from"] == "this machine"
    assert planned["targets"] == ["sm_80"]


@pytest.mark.parametrize(
    ("torch", "options", "reason"),
    [
        (("2.12.0+cpu", "2.12.0+cpu", None), [], "is not a CUDA build"),
        (("2.12.0", "unknown", "13.0"), [], "gives no version"),
        (("2.12.0a0+nv26.3", "2.12.0a0+nv26.3", "13.1"), [], "no public index has"),
        (("2.13.0", "2.13.0+cu130", "13.0"), ["--stack=torch2.12.0-cu133"], "unlike --stack"),
        (("2.13.0", "2.13.0+cu130", "13.0"), ["--python=3.10"], "unlike --python"),
    ],
)
def test_an_environment_that_cannot_be_served(tmp_path, torch, options, reason):
    venv = described_environment(tmp_path, *torch)
    result = in_process("plan", "flash-attn", "--env", venv, *options)
    assert result.code == 2, result.stderr
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("cuda", "archs", "faults"),
    [
        ("12.6", "9.0", 0),
        ("12.9", "9.0", 1),
        ("13.2.1", "9.0", 1),
        ("13.2.1", "12.0", 2),
        ("13.2", "12.0", 0),
        ("13.3.0", "12.0", 0),
    ],
)
def test_a_toolkits_known_faults(cuda, archs, faults):
    assert len(miscompiles_of_toolkit(cuda, parse_archs(archs))) == faults


def test_plan_names_the_fault_of_a_toolkit_that_the_user_chose():
    said = in_process("plan", "xformers", "--stack", "torch2.11.0-cu130").stdout
    assert "warning: A known compiler bug: CUDA 13.0.2 can leave stale values in registers" in said
    assert "stale" not in in_process("plan", "xformers").stdout
