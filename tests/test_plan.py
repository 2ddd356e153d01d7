import pytest
from support import copy_stack, in_process

from cuwheels.plan import GpuRequest, make_plan
from cuwheels.spec.archs import parse_archs
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack


@pytest.fixture
def plan():
    def run(*arguments, code=0):
        result = in_process("plan", *arguments, "--json")
        assert result.code == code
        return result.json["error"]["message"] if code else result.build

    return run


@pytest.mark.parametrize("recipe", ["flash_attn", "causal-conv1d"])
def test_the_default_gpus_get_upstreams_four_targets(plan, recipe):
    build = plan(recipe)
    assert build["version"].endswith("+torch2.12.0.cu133")
    assert build["targets"] == ["sm_80", "sm_90", "sm_100", "sm_120"]
    assert build["gpus"]["8.9"] == "sm_80"


def test_the_option_wins_over_the_environment_which_wins_over_the_stack(plan, monkeypatch):
    assert plan("xformers")["gpus_from"] == "stack"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.9")
    build = plan("xformers")
    assert (build["gpus_from"], build["targets"]) == ("TORCH_CUDA_ARCH_LIST", ["sm_89"])
    build = plan("xformers", "--archs", "12.0")
    assert (build["gpus_from"], build["targets"]) == ("--archs", ["sm_120"])


@pytest.mark.parametrize(
    ("recipe", "archs", "version"),
    [
        ("flash-attn", "12.1", "2.8.3+torch2.12.0.cu133.sm120"),
        ("flash-attn", "80 90 100 120", "2.8.3+torch2.12.0.cu133"),
        ("xformers", "9.0a 8.0+PTX", "0.0.35+torch2.12.0.cu133.sm80ptx.sm90a"),
    ],
)
def test_other_targets_lengthen_the_tag(plan, recipe, archs, version):
    assert plan(recipe, "--archs", archs)["version"] == version


@pytest.mark.parametrize(
    ("recipe", "archs", "reason"),
    [
        ("flash-attn", "7.5 8.0", "for 7.5 (from --archs): it builds 8.0 9.0 10.0 12.0"),
        ("flash-attn", "9.0a", "no suffix"),
        ("xformers", "12.0f", "the suffixes a, +PTX"),
        ("xformers", "7.0", "CUDA 13.3 removed everything below 7.5"),
    ],
)
def test_a_gpu_that_was_asked_for_is_never_dropped(plan, recipe, archs, reason):
    assert reason in plan(recipe, "--archs", archs, code=2)


def test_a_gpu_of_the_stack_is_shown_as_not_served(plan, tmp_path):
    stack = copy_stack(tmp_path)
    stack.write_text(stack.read_text().replace('gpus = "', 'gpus = "7.5 '))
    assert plan("flash-attn", "--stack", stack)["gpus"]["7.5"] is None


def test_a_bad_option_is_bad_input(plan):
    assert "--arch" in plan("xformers", "--arch", "8.0", code=2)
    assert "Python '3.1'" in plan("xformers", "--python", "3.1", code=2)


def test_a_package_gets_the_targets_in_its_own_dialect():
    request = GpuRequest(parse_archs("86;89;120"), "--archs")
    env = make_plan(load_recipe("flash-attn"), load_stack(DEFAULT_STACK), request).build_env
    assert env["FLASH_ATTN_CUDA_ARCHS"] == "80;120"
    assert env["TORCH_CUDA_ARCH_LIST"] == "8.0;12.0"
