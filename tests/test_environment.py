"""Building for a user's own environment, and lending the toolchain to their shell."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import cuwheels, in_process

from cuwheels import machine
from cuwheels.cache import Cache
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.environment import read_environment

PYTHON = "{}.{}".format(*sys.version_info)


def described_environment(folder, listed, version, cuda):
    """A venv with the two files of torch's that say which build it is."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = folder / f"lib/python{PYTHON}/site-packages"
    for name in ("torch", f"torch-{listed}.dist-info"):
        (packages / name).mkdir()
    (packages / "torch/__init__.py").write_text("raise SystemExit('must not be imported')")
    (packages / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda: str = {cuda!r}\n")
    (packages / f"torch-{listed}.dist-info/METADATA").write_text(f"Name: torch\nVersion: {listed}")
    return folder


@pytest.mark.parametrize(
    ("torch", "stack"),
    [
        (("2.12.0", "2.12.0+cu130", "13.0"), "torch2.12.0-cu133"),
        (("2.12.0+cu126", "2.12.0+cu126", "12.6"), "torch2.12.0-cu126"),
        (("2.12.0+cu132", "2.12.0+cu132", "13.2"), "torch2.12.0-cu133-cu132"),
        (("2.13.0", "2.13.0+cu130", "13.0"), "torch2.13.0-cu133"),
        (("2.10.0", "2.10.0+cu128", "12.8"), "torch2.10.0-cu128"),
    ],
)
def test_the_stack_and_gpus_follow_the_environment(tmp_path, monkeypatch, torch, stack):
    monkeypatch.setattr(machine, "gpu_capabilities", lambda: ["8.9"])
    venv = described_environment(tmp_path, *torch)
    planned = in_process("plan", "flash-attn", "--env", venv, "--json").build
    assert (planned["stack"], planned["python"]) == (stack, PYTHON)
    assert (planned["gpus_from"], planned["targets"]) == ("this machine", ["sm_80"])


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
    assert (result.code, reason in result.stderr) == (2, True), result.stderr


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
    assert (result.code, "Run `cuwheels fetch`" in error) == (1, True)


def test_a_wheel_is_installed_beside_a_real_torch_which_stays_as_it_was(tiny, wheel):
    base = tiny.locks().base
    with tempfile.TemporaryDirectory(dir=Cache.default().folder("tmp")) as folder:
        prefix, python = Path(folder), Path(folder, "bin/python")
        conda.install(base.interpreter, prefix, prefix, tiny.cache)
        pypi.install(base.packages, python, tiny.cache)
        before = read_environment(python).packages
        built = tiny.build(tiny.folder / "dist", "--env", python, "--install").build
        assert built["up_to_date"]
        checks = {check["name"]: check["status"] for check in built["in_environment"]["checks"]}
        assert checks == {"smoke test": "passed", "linking": "passed"}
        assert read_environment(python).packages == before | {
            "tiny-ext": "1.0+torch2.12.0.cu133.sm80"
        }

        # The same version number, but a vendor's build with other symbols.
        (library,) = prefix.glob("lib/python3.12/site-packages/torch/lib/libc10.so")
        other = library.read_bytes().replace(b"_ZNK3c106Device3str", b"_ZNK3c106Device3stx")
        library.unlink()  # a hard link into the cache
        library.write_bytes(other)
        refused = tiny.build(tiny.folder / "dist", "--env", python)
        assert (refused.code, "undefined symbol c10::Device::str" in refused.stderr) == (1, True)


def test_env_lends_the_toolchain_to_a_shell(tiny, tmp_path):
    exports = cuwheels("env", "--archs", "86 9.0a").stdout
    (tmp_path / "k.cu").write_text("__global__ void k() {}\nint main() { return __GNUC__; }")
    script = f'{exports}\nnvcc k.cu -cudart shared -o k; ./k; echo "$? $TORCH_CUDA_ARCH_LIST $PATH"'
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ.get("HOME", "")}
    printed = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, env=env, text=True)
    assert printed.startswith("13 8.6;9.0a /")
    assert printed.endswith(":/usr/bin:/bin\n")
