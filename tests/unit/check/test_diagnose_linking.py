"""`doctor` gives one finding for one cause. The libraries are described, not compiled."""

from pathlib import Path

import pytest
from support.environments import described_environment
from support.trees import write_files

from cuwheels.check.diagnose_linking import diagnose_linking
from cuwheels.check.distribution import Distribution
from cuwheels.check.user_target import UserTarget
from cuwheels.context import Context
from cuwheels.envs.userenv.environment import read_user_env
from cuwheels.machine import Hardware
from cuwheels.wheel.elf import Binary

GROUPED = "cublasLtGroupedMatrixLayoutInit_internal"


def library(path, *needed, **fields):
    name = Path(path).name
    return Binary(path, "EM_X86_64", soname=name, needed=needed, rpath=("$ORIGIN",), **fields)


def module(path, *needed, **fields):
    return library(path, *needed, exports={"PyInit_a": (None,)}, **fields)


@pytest.fixture
def diagnose(tmp_path):
    user = read_user_env(described_environment(tmp_path, "2.12.0", "2.12.0+cu130", "13.0"))

    def diagnose(*binaries):
        dist = Distribution(tmp_path, "a", "1", (), (), binaries, {})
        env = UserTarget(
            ctx=Context(),
            machine="x86_64",
            python=user.python,
            site_packages=user.site_packages,
            packages=user.packages,
            interpreter=None,
            loaded=[],
            added=[dist],
            user=user,
            torch=None,
            hardware=Hardware(),
        )
        return list(diagnose_linking(dist, env))

    return diagnose


def test_each_cause_is_one_finding(diagnose):
    needs = "libavutil.so.{}", "libswscale.so.{}", "libnppicc.so.99"
    modules = [module(f"a/core{n}.so", *(each.format(n) for each in needs)) for n in (1, 2, 3)]
    ffmpeg, npp = diagnose(*modules)
    assert "3 of its libraries" in ffmpeg.message
    assert "Install FFmpeg" in ffmpeg.fix
    assert "NPP" in npp.message


def test_one_library_for_each_version_of_another_needs_only_one_to_load(diagnose):
    modules = [module(f"a/core{n}.so", f"libavutil.so.{n}") for n in (1, 2)]
    assert diagnose(*modules, library("a/libavutil.so.2")) == []
    other = module("a/other.so", "libavutil.so.1")
    (finding,) = diagnose(*modules, other, library("a/libavutil.so.2"))
    assert "a/other.so" in finding.message


def test_a_library_that_is_loaded_by_hand_hides_no_missing_symbol(diagnose):
    core = module("a/core.so", "libcublasLt.so.99", imports={GROUPED: None})
    (finding,) = diagnose(core, library("elsewhere/libcublasLt.so.99"))
    assert finding.severity == "error"
    assert "nvidia-cublas>=13.2.0.9, but torch 2.12.0 requires" in finding.message
    (finding,) = diagnose(core, library("elsewhere/libcublasLt.so.99", exports={GROUPED: (None,)}))
    assert finding.severity == "unknown"


def test_a_symbol_of_a_library_that_is_here_but_not_linked_is_unknown(
    diagnose, tmp_path, monkeypatch
):
    core = module("a/core.so", imports={"nvrtcVersion": None})
    assert [finding.severity for finding in diagnose(core)] == ["error"]
    (packages,) = tmp_path.glob("lib/*/site-packages")
    write_files(packages, {"nvidia/cu13/lib/libnvrtc.so.13": ""})
    nvrtc = library("libnvrtc.so.13", exports={"nvrtcVersion": (None,)})
    monkeypatch.setattr("cuwheels.check.loader.read_file", lambda path: nvrtc)
    assert [finding.severity for finding in diagnose(core)] == ["unknown"]
