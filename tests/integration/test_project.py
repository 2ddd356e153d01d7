"""From a uv or pip project to an environment whose installer keeps our wheel."""

import json
import os
import subprocess
import sys

import pytest
import uv
from support.commands import in_process
from support.trees import write_files

from cuwheels.cache import Cache
from cuwheels.fetch import conda

VERSION = "1.0+torch2.12.0.cu133.sm80"
PYPROJECT = """\
[project]
name = "app"
version = "1"
requires-python = "==3.12.*"
dependencies = ["torch==2.12.0", "tiny-ext", "iniconfig"]

[tool.uv]
environments = ["sys_platform == 'linux' and platform_machine == 'x86_64'"]
"""


@pytest.fixture
def build(kernels, kernels_build, tmp_path):
    def build(*options):
        return kernels.run("build", kernels.recipe, "--project", tmp_path, "--write", *options)

    return build


def test_uv_keeps_the_wheel(build, kernels, tmp_path):
    write_files(tmp_path, {"pyproject.toml": PYPROJECT})
    assert build("--archs=A100").build["version"] == VERSION
    conda.install(kernels.locks().base.interpreter, tmp_path / "py", tmp_path / "py", kernels.ctx)
    own = {"UV_CACHE_DIR": Cache.default().directory("uv"), "UV_PYTHON": tmp_path / "py/bin/python"}
    for command in (["lock"], ["sync", "--locked", "--no-build"]):
        subprocess.run([uv.find_uv_bin(), *command], cwd=tmp_path, env=os.environ | own, check=True)
    assert list(tmp_path.glob(f".venv/lib/*/site-packages/tiny_ext-{VERSION}.dist-info"))

    written = (tmp_path / "pyproject.toml").read_text()
    again = build()
    assert again.json["project"]["file"].endswith("uv.lock")
    assert again.build["up_to_date"]
    assert (tmp_path / "pyproject.toml").read_text() == written

    write_files(tmp_path, {"pyproject.toml": written.replace("torch==2.12.0", "torch==2.14.1")})
    moved = in_process("plan", kernels.recipe, "--project", tmp_path, "--json")
    assert moved.build["version"] == VERSION.replace("2.12.0", "2.14.1")


def test_pip_keeps_the_wheel(build, tmp_path):
    write_files(tmp_path, {"requirements.txt": "torch==2.12.0\niniconfig\ntiny_ext>=1  # ours\n"})
    assert build("--archs=A100").build["version"] == VERSION
    # torch itself would be a large download for pip, whose cache is not ours.
    lines = (tmp_path / "requirements.txt").read_text().removeprefix("torch==2.12.0\n")
    write_files(tmp_path, {"without-torch.txt": lines})
    options = ["--no-deps", "--python-version=3.12", "--target", tmp_path / "target"]
    pip = [sys.executable, "-m", "pip", "install", "-r", tmp_path / "without-torch.txt", *options]
    subprocess.run(pip, check=True)
    (record,) = tmp_path.glob("target/*/cuwheels.json")
    assert json.loads(record.read_text())["version"] == VERSION


@pytest.mark.parametrize(
    ("lines", "action", "reason"),
    [
        ("xformers==0.0.35", "build", "is for CUDA 12, and this torch for CUDA 13"),
        ("torchvision", "take", "fits"),
        ("torch-cluster==1.6.3", "build", "has no wheel"),
        ("gsplat==1.5.3", "build", "compiles the kernels on first use"),
    ],
)
def test_a_package_on_pypi_is_judged_by_its_files(tmp_path, lines, action, reason):
    write_files(tmp_path, {"requirements.txt": f"torch==2.12.0\n{lines}\n"})
    (package,) = in_process("plan", "--project", tmp_path, "--json").json["project"]["packages"]
    assert package["action"] == action
    assert reason in package["reason"]
