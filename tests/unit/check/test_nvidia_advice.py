"""What `explain` says of NVIDIA's packages. The versions are those in PyPI's metadata."""

import io
import re

import pytest
from packaging.requirements import Requirement

from cuwheels.check.logs.explain import explain_log
from cuwheels.check.logs.signature import signatures
from cuwheels.check.torch_pins import is_accepted
from cuwheels.model.nvidia import torch_pins, torch_releases

NOT_FOUND = "OSError: {}: cannot open shared object file: No such file or directory"
GROUPED = "OSError: libx.so: undefined symbol: cublasLtGroupedMatrixLayoutInit_internal"
MIXED = "RuntimeError: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"
OLD_SETUP = "ImportError: cannot import name 'packaging' from 'pkg_resources'"
OLD_BINDINGS = "ImportError: cannot import name 'cudart' from 'cuda'"


def advice(torch, error, package="mine"):
    log = f'torch {torch}\n  File "/v/site-packages/{package}/a.py", line 1\n    load()\n{error}\n'
    (found,) = explain_log(io.BytesIO(log.encode()), may_build=False)
    return f"{found.finding.message} {found.finding.fix}"


@pytest.mark.parametrize(
    ("torch", "error", "says"),
    [
        ("2.12.0+cu130", NOT_FOUND.format("libcufft.so.11"), "for CUDA 12, and torch has CUDA 13"),
        ("2.12.0+cu130", NOT_FOUND.format("libcufft.so.12"), '"nvidia-cufft==12.0.0.61"'),
        ("2.8.0", NOT_FOUND.format("libcudnn_ops.so.9"), '"nvidia-cudnn-cu12==9.10.2.21"'),
        ("2.8.0", NOT_FOUND.format("libcudnn_ops_infer.so.8"), "another version of cuDNN"),
        ("2.8.0+cu126", NOT_FOUND.format("libcublas.so.12"), "restores its nvidia-cublas-cu12."),
        ("2.8.0", NOT_FOUND.format("libnvjpeg.so.12"), '"nvidia-nvjpeg-cu12==12.*"'),
        ("2.6.0", NOT_FOUND.format("libcufile.so.0"), '"nvidia-cufile-cu12==1.*"'),
        ("2.15.0", NOT_FOUND.format("libcurand.so.10"), "nvidia-curand, which torch does not"),
        ("?", NOT_FOUND.format("libcudart.so.13"), "Install a torch for CUDA 13"),
        ("2.12.0+cu130", GROUPED, "requires nvidia-cublas>=13.1.0.3,<=13.1.1.3"),
        ("2.14.1", GROUPED, "install torch 2.15.0 or later"),
        ("2.15.0", GROUPED, '"nvidia-cublas==13.4.1.3"'),
        ("2.12.1+cu130", MIXED, "install torch 2.14.0 or later"),
        ("2.14.1", MIXED, '"nvidia-cudnn-cu13==9.24.0.43"'),
        ("2.9.1", "OSError: libtorch_cuda.so: undefined symbol: ncclCommShrink", "cu12==2.27.5"),
        (
            "2.5.1",
            "OSError: libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4",
            '"nvidia-nvjitlink-cu12==12.4.127"',
        ),
        (
            "2.8.0",
            "OSError: libcublas.so.12: symbol free_gemm version libcublasLt.so.12 not defined",
            '"nvidia-cublas-cu12==12.8.4.1"',
        ),
        ("2.12.0", "OSError: a.so: undefined symbol: cusparseLtInit", "cusparselt-cu13==0.8.1"),
        ("2.12.0", "a.cu:1:9: fatal error: cusparse.h: No such file", "site-packages/nvidia/cu13"),
        ("2.8.0", "a.cu:1:9: fatal error: crt/host_config.h: No such file", "cuda-nvcc-cu12 has"),
        ("2.12.0", OLD_SETUP, 'pip install "setuptools<70"'),
        ("2.14.1", OLD_SETUP, "setuptools<70 takes torch 2.12.1 or older"),
        ("2.12.0", OLD_BINDINGS, "cuda-bindings<13 takes torch 2.10.0 or older"),
        (
            "2.12.0",
            "AttributeError: module 'cutlass.utils' has no attribute 'X'",
            "version of nvidia-cutlass-dsl",
        ),
    ],
)
def test_advice_names_the_distribution_and_version(torch, error, says):
    assert says in advice(torch, error)


@pytest.mark.parametrize("error", [GROUPED, MIXED, OLD_SETUP, OLD_BINDINGS])
@pytest.mark.parametrize("torch", torch_releases())
def test_no_command_installs_what_this_torch_refuses(torch, error):
    for command in re.findall(r"`pip install [^`]+`", advice(torch, error)):
        for text in re.findall(r'"([^"]+)"', command):
            assert is_accepted(Requirement(text), torch_pins(torch))


def test_every_torch_accepts_the_versions_that_signatures_spell_out():
    fixes = " ".join(f"{each.fix} {each.windows} {each.macos}" for each in signatures())
    spelled = re.findall(r'"([\w-]+[<=>][\d<=>,.*]+)"', fixes)
    assert "setuptools>=77.0.3,<82" in spelled
    for torch in torch_releases():
        assert [t for t in spelled if not is_accepted(Requirement(t), torch_pins(torch))] == []


def test_a_release_that_does_without_is_named_only_if_it_suits_the_torch():
    npp = NOT_FOUND.format("libnppicc.so.13")
    assert "torchcodec>=0.14" in advice("2.12.0+cu130", npp, "torchcodec")
    assert "torchcodec>=0.14" not in advice("2.10.0+cu130", npp, "torchcodec")
    assert "transformer-engine==2.12.0" in advice("2.12.0", GROUPED, "transformer_engine")


def test_ffmpeg_is_blamed_only_if_nothing_else_failed():
    error = f"RuntimeError: Could not load libtorchcodec.\n\n{NOT_FOUND.format('libavutil.so.60')}"
    assert "apt install ffmpeg" in advice("2.12.0", error)
    assert "FFmpeg" not in advice("2.12.0", f"{error}\n\n{NOT_FOUND.format('libnppicc.so.13')}")
