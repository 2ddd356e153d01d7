"""`explain`, on failures that pip and uv are made to have."""

import shutil
import subprocess
import sys

import pytest
import uv
from support.logs import codes
from support.trees import write_files
from support.wheels import made_up_wheel


@pytest.fixture(params=["pip", "uv"])
def install(request, tmp_path):
    """Return the log of installing a wheel into a new venv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = f"--python={tmp_path}/venv/bin/python"
    commands = {
        "pip": [sys.executable, "-m", "pip", python, "install"],
        "uv": [uv.find_uv_bin(), "pip", "install", "--no-cache", python],
    }

    def run(*what):
        command = [*commands[request.param], "--no-index", f"--find-links={tmp_path}", *what]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

    return run


def test_an_installer_refuses_another_python(install, tmp_path):
    wheel = made_up_wheel(tmp_path, "a", "1", None, "cp27-cp27mu-linux_x86_64")
    assert codes(install(wheel)) == ["python-tag"]


def test_an_installer_refuses_a_renamed_wheel(install, tmp_path):
    shutil.move(made_up_wheel(tmp_path, "a", "1", None), tmp_path / "a-2+cu133-py3-none-any.whl")
    assert codes(install("a")) == ["metadata"]


def project_whose_build_runs(code, tmp_path):
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    write_files(tmp_path / "project", {"pyproject.toml": settings, "backend.py": code})
    return tmp_path / "project"


def test_an_isolated_build_has_no_torch(install, tmp_path):
    code = "def get_requires_for_build_wheel(*args, **kwargs):\n    import torch"
    assert codes(install(project_whose_build_runs(code, tmp_path))) == ["build-requirement"]


@pytest.mark.parametrize("columns", ["50", "65", "80"])
def test_an_installer_wraps_the_cause(install, tmp_path, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    message = "The detected CUDA version (13.0) mismatches the version that was used to compile"
    code = (
        "def get_requires_for_build_wheel(*args, **kwargs):\n"
        f"    raise RuntimeError({message!r} + ' PyTorch (12.8).')"
    )
    assert codes(install(project_whose_build_runs(code, tmp_path))) == ["cuda-mismatch"]


def test_an_installer_finds_no_wheel_for_this_python(install, tmp_path):
    made_up_wheel(tmp_path, "a", "1", None, "cp27-cp27mu-linux_x86_64")
    assert codes(install("a")) in (["no-release"], ["python-tag"])


def test_an_installer_finds_that_two_pins_conflict(install, tmp_path):
    for version in "12":
        made_up_wheel(tmp_path, "torch", version, None)
    made_up_wheel(tmp_path, "a", "1", None, requires=["torch==1"])
    assert codes(install("a", "torch==2")) == ["version-conflict"]


def test_an_installer_replaces_torch(install, tmp_path):
    for version in "12":
        made_up_wheel(tmp_path, "torch", version, None)
    assert codes(install("torch==2")) == []
    log = install(made_up_wheel(tmp_path, "a", "1", None, requires=["torch==1"]))
    assert codes(log) == ["replaces-torch"]
