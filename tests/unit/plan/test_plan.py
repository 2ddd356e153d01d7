import pytest
from support.commands import in_process
from support.projects import NO_PIN, copy_stack, write_recipe

from cuwheels.model.arch import parse_archs
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.model.sources import Pin, SourceChoice
from cuwheels.plan.catalog import DEFAULT_STACK, load_recipe, load_stack
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.plan import make_plan
from cuwheels.plan.targets import GpuRequest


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
    assert build["gpus_from"] == "TORCH_CUDA_ARCH_LIST"
    assert build["targets"] == ["sm_89"]
    build = plan("xformers", "--archs", "12.0")
    assert build["gpus_from"] == "--archs"
    assert build["targets"] == ["sm_120"]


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
    ("archs", "tag", "given", "cubins", "ptx"),
    [
        ("H100", "sm90", "9.0a", ["sm_90a"], []),
        ("8.0 9.0 9.0a", "sm80.sm90.sm90a", "8.0;9.0a", ["sm_80", "sm_90a"], []),
        ("9.0+PTX", "sm90ptx", "9.0+PTX;9.0a", ["sm_90", "sm_90a"], ["compute_90"]),
        ("8.0+PTX", "sm80ptx", "8.0+PTX;9.0a", ["sm_80", "sm_90a"], ["compute_80"]),
        ("10.0+PTX", "sm100ptx", "10.0+PTX", ["sm_100"], ["compute_100"]),
        ("10.0", "sm100", "10.0", ["sm_100"], []),
    ],
)
def test_xformers_gets_sm_90a_for_hopper_under_the_usual_name(archs, tag, given, cubins, ptx):
    request = GpuRequest(parse_archs(archs), "--archs")
    plan = make_plan(load_recipe("xformers"), load_stack(DEFAULT_STACK), request)
    assert plan.version == f"0.0.35+torch2.12.0.cu133.{tag}"
    assert plan.build_env["TORCH_CUDA_ARCH_LIST"] == given
    assert [target.sm for target in plan.compiled] == cubins
    assert [target.compute for target in plan.ptx] == ptx
    assert plan.driver == 580


def test_a_plan_shows_the_target_that_is_compiled(plan):
    assert plan("xformers")["gpus"]["9.0"] == "sm_90a"
    assert plan("gsplat")["gpus"]["9.0"] == "sm_90"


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


@pytest.mark.parametrize(
    ("recipe", "version", "targets"),
    [
        ("flashinfer", "0.6.12+torch2.12.0.cu133", "80 86 89 90a 100a 120f"),
        ("vllm", "0.23.1.dev0+gc621af169.torch2.12.0.cu133", "80 86 89 90 100 120"),
        ("mslk", "1.2.0+torch2.12.0.cu133", "100a 120a"),
        ("triton", "3.7.0+torch2.12.0.cu133", ""),
        ("torch", "2.12.0+cu133", "80 86 90 100 120"),
    ],
)
def test_the_larger_recipes_on_their_usual_stack(plan, recipe, version, targets):
    build = plan(recipe)
    assert build["version"] == version
    assert build["targets"] == [f"sm_{t}" for t in targets.split()]
    assert any("never been built in full" in note for note in build["notes"])


def test_a_python_that_the_package_refuses_is_refused_before_any_build(plan):
    assert "cannot be built for Python 3.14" in plan("vllm", "--python", "3.14", code=2)


def test_terms_that_are_not_commercial_are_announced(plan):
    assert any(note.startswith("Not for commercial use") for note in plan("mmcv")["notes"])
    assert "commercial" not in " ".join(plan("natten")["notes"])


def test_vllm_and_torchao_need_no_driver_for_ptx(plan):
    for name in ("vllm", "torchao"):
        assert plan(name)["driver"] == 580
        assert "driver" not in " ".join(plan(name)["notes"])


@pytest.mark.parametrize("stack", ["torch2.11.0-cu130", DEFAULT_STACK])
def test_triton_is_the_version_that_torch_pins(plan, stack):
    lock = LockStore(load_stack(stack), HOST_PLATFORM).read("python3.12")
    (pinned,) = (package.version for package in lock.pypi["torch"] if package.name == "triton")
    assert plan("triton", "--stack", stack)["version"].startswith(f"{pinned}+")


def test_another_stack_takes_its_own_pins_or_says_that_there_is_none(plan):
    assert plan("torchvision", "--stack", "torch2.11.0-cu130")["version"].startswith("0.26.0+")
    assert "no pin for torch 2.8.0" in plan("torchaudio", "--stack", "torch2.8.0-cu129", code=2)
    assert "already built" in plan("torch", "--stack", DEFAULT_STACK, code=2)


def test_a_variant_joins_the_tag_before_the_targets(plan):
    build = plan("flashinfer", "--variant", "core", "--archs", "8.0")
    assert build["version"] == "0.6.12+torch2.12.0.cu133.core.sm80"
    assert "no variant 'cor'" in plan("flashinfer", "--variant", "cor", code=2)


def test_a_package_gets_the_targets_in_its_own_dialect():
    request = GpuRequest(parse_archs("86;89;120"), "--archs")
    env = make_plan(load_recipe("flash-attn"), load_stack(DEFAULT_STACK), request).build_env
    assert env["FLASH_ATTN_CUDA_ARCHS"] == "80;120"
    assert env["TORCH_CUDA_ARCH_LIST"] == "8.0;12.0"


@pytest.mark.parametrize("archs", ["10.3", "Blackwell"])
def test_a_gpu_that_the_toolkit_lacks_is_served_by_an_older_target(archs):
    stack = "--stack", "torch2.7.1-cu128"
    planned = in_process("plan", "causal-conv1d", *stack, "--archs", archs, "--json").build
    assert planned["gpus"]["10.3"] == "sm_100"


@pytest.mark.parametrize(
    ("version", "stack", "patches", "b", "abi"),
    [
        ("1.0", "torch2.14.1-cu133", ["always.patch"], "2", "stable"),
        ("0.9", DEFAULT_STACK, ["always.patch", "old.patch"], "old", "exact"),
    ],
)
def test_overrides_add_to_the_versions_that_they_name(tmp_path, version, stack, patches, b, abi):
    for name in ("always", "old"):
        (tmp_path / f"{name}.patch").touch()
    old = {"version": "<1", "build": {"patches": ["old.patch"], "env": {"B": "old"}}}
    new_torch = {"torch": ">=2.13", "wheel": {"torch-abi": "stable"}}
    build = {"patches": ["always.patch"], "env": {"A": "1", "B": "2"}}
    pin = {"version": "1.0", "sdist-sha256": "0" * 64}
    recipe = load_recipe(str(write_recipe(tmp_path, pin, build=build, override=[old, new_torch])))

    source = SourceChoice(Pin.model_validate(pin | {"version": version}))
    plan = make_plan(recipe, load_stack(stack), source=source)
    assert [patch.name for patch in plan.patches] == patches
    assert plan.build_env["A"] == "1"
    assert plan.build_env["B"] == b
    assert plan.recipe.wheel.torch_abi == abi


def flash_attn_plan(archs=None, stack=DEFAULT_STACK, source=None):
    request = archs and GpuRequest(parse_archs(archs), "--archs")
    return make_plan(load_recipe("flash-attn"), load_stack(stack), request, source=source)


def shared_ptx(plan):
    return {real.sm: virtual.compute for real, virtual in plan.ptx_from.items()}


@pytest.mark.parametrize("stack", [DEFAULT_STACK, "newest"])
def test_flash_attns_pins_share_ptx(stack):
    plan = flash_attn_plan(stack=stack)
    assert shared_ptx(plan) == {"sm_90": "compute_80", "sm_120": "compute_100"}
    assert plan.steps_per_file == 6


def test_a_target_has_the_same_ptx_whichever_others_are_built():
    assert shared_ptx(flash_attn_plan("9.0")) == {"sm_90": "compute_80"}


@pytest.mark.parametrize(
    "pin",
    [
        Pin(version="2.8.2", sdist_sha256="0" * 64),
        Pin(version="2.8.3", sdist_sha256="0" * 64),
        Pin(version="2.8.3", git="https://example.invalid/fork", commit="0" * 40),
    ],
    ids=["another release", "a local tree", "a branch"],
)
def test_a_source_that_was_never_compared_is_compiled_as_upstream_does(pin):
    plan = flash_attn_plan(source=SourceChoice(pin))
    assert not plan.ptx_from
    assert "paired-files.patch" not in [patch.name for patch in plan.patches]


def test_a_toolkit_that_was_never_compared_shares_no_ptx():
    assert not flash_attn_plan(stack="torch2.8.0-cu129").ptx_from


@pytest.mark.parametrize(("stack", "is_patched"), [(DEFAULT_STACK, True), ("newest", False)])
def test_only_the_pin_that_overflows_gets_the_wide_strides(stack, is_patched):
    names = [patch.name for patch in flash_attn_plan(stack=stack).patches]
    assert ("wide-backward-strides.patch" in names) == is_patched


@pytest.mark.parametrize(
    ("archs", "minutes"), [("9.0", 100), ("8.0 9.0", 120), ("8.0 10.0", 200), ("8.0 9.0+PTX", 200)]
)
def test_a_target_that_shares_its_ptx_is_estimated_to_cost_less(tmp_path, archs, minutes):
    cost = {"cpu-minutes-per-target": 100, "cpu-minutes-per-shared-target": 20}
    pin = {"version": "1.0", "sdist-sha256": "0" * 64}
    recipe = write_recipe(
        tmp_path, pin, cost=cost, cuda={"shared-ptx": ["8.0 9.0"], "needs-sm90a": False}
    )
    request = GpuRequest(parse_archs(archs), "--archs")
    plan = make_plan(load_recipe(str(recipe)), load_stack(DEFAULT_STACK), request)
    assert plan.cpu_minutes == minutes


@pytest.mark.parametrize(
    ("cuda", "archs", "compiled"),
    [
        ({}, "9.0", "9.0a"),
        ({"needs-sm90a": False}, "8.0+PTX 9.0", "8.0+PTX 9.0"),
        ({"suffixes": []}, "9.0", "9.0"),
        ({"own-kernels": "8.9 12.0a"}, "8.0", "8.0"),
        ({"own-kernels": "8.9 12.0a"}, "8.0+PTX", "8.0+PTX 8.9 9.0a 12.0a"),
        ({"own-kernels": "8.9 12.0a"}, "10.0+PTX", "10.0+PTX 12.0a"),
    ],
)
def test_a_generation_with_its_own_kernels_gets_its_own_target(tmp_path, cuda, archs, compiled):
    recipe = load_recipe(str(write_recipe(tmp_path, NO_PIN, cuda=cuda)))
    plan = make_plan(recipe, load_stack(DEFAULT_STACK), GpuRequest(parse_archs(archs), "--archs"))
    assert plan.compiled == parse_archs(compiled)
    assert plan.targets == parse_archs(archs)


def test_only_an_included_recipes_own_pin_writes_results_for_all(tmp_path):
    assert flash_attn_plan().is_included_pin
    fork = Pin(version="2.8.3", git="https://example.invalid/fork", commit="0" * 40)
    assert not flash_attn_plan(source=SourceChoice(fork)).is_included_pin
    own = load_recipe(str(write_recipe(tmp_path, NO_PIN, name="flash-attn")))
    assert not make_plan(own, load_stack(DEFAULT_STACK)).is_included_pin
