"""Reading a user's Python environment."""

from support.commands import cuwheels, in_process
from support.environments import described_environment


def test_what_is_no_environment(tmp_path):
    assert "is not a Python" in in_process("plan", "xformers", "--env", tmp_path).stderr
    assert "did not answer" in in_process("plan", "xformers", "--env", "/bin/true").stderr
    assert "needs an environment" in in_process("build", "xformers", "--install").stderr


def test_another_active_torch_is_warned_of_before_anything_is_fetched(tmp_path):
    venv = described_environment(tmp_path / "venv", "2.13.0", "2.13.0+cu130", "13.0")
    env = {"VIRTUAL_ENV": str(venv), "CUWHEELS_CACHE": str(tmp_path / "empty")}
    result = cuwheels("build", "xformers", "--offline", "--out", tmp_path, env=env)
    warning, error = result.stderr.split("error: ")
    assert "the active torch is 2.13.0+cu130" in warning
    assert result.code == 1
    assert "Run `cuwheels fetch`" in error
