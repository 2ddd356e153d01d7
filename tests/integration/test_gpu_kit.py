"""A GPU kit, run by the real torch. Where a GPU is needed, a mock of torch claims to have one."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
from support.commands import in_process
from support.projects import ROOT, SMOKE, copy_stack
from support.trees import write_files

from cuwheels.util import file_digest

MOCK_TORCH = """
import ctypes, unittest.mock
__version__ = {version!r}
cuda, nvml = unittest.mock.Mock(), unittest.mock.Mock()
cuda.get_device_name.return_value, cuda.get_device_capability.return_value = "NVIDIA A100", (8, 0)
nvml.nvmlSystemGetDriverVersion = lambda buffer, size: setattr(buffer, "value", b"580.95.05")
ctypes.CDLL = lambda name: nvml
"""
# The library cannot be imported beside a mock of torch.
LOADS = """
import glob, mmap, sys
with open(glob.glob("tiny_ext/_C*.so")[0], "rb") as file:
    sys.library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
"""


@pytest.fixture
def kit(tiny, wheel, tmp_path):
    own = replace(tiny, stack=copy_stack(tmp_path))  # the recipe's lock is this test's alone

    def make(script, **check):
        (tmp_path / "gpu.py").write_text(script)
        recipe = tiny.recipe_with(tmp_path, check={"smoke": SMOKE, "gpu": "gpu.py"} | check)
        result = own.run("gpu-kit", wheel, "--recipe", recipe, "--out", tmp_path / "my kit")
        assert result.code == 0, result.stderr
        return tmp_path / "my kit"

    return make


@pytest.fixture
def run(workspace, tmp_path):
    def run(kit, mock_version=None):
        env = {"PATH": os.defpath, "PYTHONOPTIMIZE": "1"}
        if mock_version:
            write_files(tmp_path / "mock", {"torch.py": MOCK_TORCH.format(version=mock_version)})
            env["PYTHONPATH"] = str(tmp_path / "mock")
        command = [workspace.host_path("python") / "bin/python", kit / "run.py"]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_with_no_gpu_the_wheel_loads_and_nothing_passes(kit, run, wheel):
    made = kit("import einops, tiny_ext; print(tiny_ext.device_name())", requires=["einops"])
    assert run(made).returncode == 77
    result = json.loads((made / "result.json").read_text())
    assert result["gpu"] is None
    (checked,) = result["wheels"]
    assert checked.pop("output").endswith("cuda:1\n")
    assert checked == {"file": wheel.name, "sha256": file_digest(wheel), "status": "not run"}


@pytest.mark.parametrize(
    ("script", "code", "status"),
    [
        (LOADS, 0, "passed"),
        (f"{LOADS}sys.exit(0)", 0, "passed"),
        ("pass", 77, "not run"),
        (f"{LOADS}import os; os._exit(0)", 77, "not run"),
        ("assert 1 == 2", 1, "failed"),
        ("import os; os.abort()", 1, "failed"),
        ("import time; time.sleep(99)", 1, "failed"),
        ("raise SystemExit(77)", 77, "not run"),
    ],
)
def test_each_outcome_on_a_gpu(kit, run, script, code, status):
    made = kit(script, seconds=2 if "sleep" in script else 60)
    assert run(made, "2.12.0+cu130").returncode == code
    result = json.loads((made / "result.json").read_text())
    assert result["gpu"] == {"name": "NVIDIA A100", "capability": "8.0", "driver": "580.95.05"}
    assert [wheel["status"] for wheel in result["wheels"]] == [status]


def test_another_torch_or_a_damaged_wheel_is_refused(kit, run, wheel):
    made = kit("pass")
    assert "needs torch 2.12.0+cu130" in run(made, "2.12.0+cu126").stderr
    (made / "wheels" / wheel.name).write_bytes(wheel.read_bytes()[:-1])
    assert "missing or damaged" in run(made, "2.12.0+cu130").stderr
    assert not (made / "result.json").exists()


def test_a_check_that_was_cut_short_is_refused(kit, run):
    made = kit(f"{LOADS}assert 1 == 2")
    (made / "checks/tiny-ext-gpu.py").write_text(LOADS)
    assert "missing or damaged" in run(made, "2.12.0+cu130").stderr


def test_a_second_run_does_not_replace_a_failure(kit, run):
    assert run(kit("assert 1 == 2"), "2.12.0+cu130").returncode == 1
    made = kit(LOADS)
    assert "records a failure" in run(made, "2.12.0+cu130").stderr
    assert '"failed"' in (made / "result.json").read_text()


def test_a_directory_with_other_files_is_left_alone(tiny, wheel, tmp_path):
    write_files(tmp_path, {"wheels/mine.whl": ""})
    assert tiny.run("gpu-kit", wheel, "--out", tmp_path).code == 2
    assert (tmp_path / "wheels/mine.whl").exists()


def test_the_page_shows_a_result_and_a_failure_keeps_a_wheel_out(tiny, kit, run, wheel, tmp_path):
    def index_after(script):
        made = kit(script)
        (made / "result.json").unlink(missing_ok=True)
        run(made, "2.12.0+cu130")
        options = "--out", tmp_path / "site", "--gpu-result", made / "result.json"
        return in_process("index", wheel.parents[1], *options)

    assert "failed its GPU check on NVIDIA A100" in index_after("assert 1 == 2").stderr
    assert not (tmp_path / "site/wheels.json").exists()
    for script, failures in [(LOADS, 0), ("assert 1 == 2", 1), (LOADS, 1)]:
        assert index_after(script).code == 0
        for page in ("index.html", "README.md"):
            text = (tmp_path / "site" / page).read_text()
            assert text.count("passed on NVIDIA A100, driver 580.95.05") == 1
            assert text.count("FAILED on NVIDIA A100, driver 580.95.05") == failures


@pytest.mark.parametrize("recipe", ["flash-attn", "causal-conv1d"])
def test_a_gpu_check_accepts_torchs_own_kernels_and_no_wrong_ones(workspace, recipe):
    python = workspace.host_path("python") / "bin/python"
    script = f"{recipe}-gpu.py"
    command = [ROOT / "tests/projects/cpu_kernels.py", ROOT / "recipes/checks" / script]
    subprocess.run([python, "-B", *command], check=True)


def test_the_reference_for_flash_attn_3_agrees_with_torchs_own_attention(workspace, tmp_path):
    (tmp_path / "flash_attn_interface.py").write_text("flash_attn_func = None")
    python = workspace.host_path("python") / "bin/python"
    command = [python, "-B", ROOT / "recipes/checks/flash-attn-3-gpu.py"]
    env = {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run(command, env=env).returncode == 77
