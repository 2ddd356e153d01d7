"""Each recipe whose source is not on PyPI, run on a small tree that demands upstream's switches.

The recipe is the shipped one but for its smoke test and patches, which need the real package.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
import tomli_w
from support.commands import in_process
from support.projects import PROJECTS, copy_stack, lock_dir
from support.trees import commit_all, git, write_files

from cuwheels.plan.catalog import DATA, DEFAULT_STACK, load_stack
from cuwheels.wheel.archive import open_wheel

pytestmark = pytest.mark.switches

LOAD_EVERY_LIBRARY = """
import ctypes, importlib, pathlib
import torch
libraries = list(pathlib.Path(importlib.import_module({name!r}).__file__).parent.rglob("*.so"))
assert libraries and all(map(ctypes.CDLL, libraries))
"""
LICENCE = "/* A licence. */"
TAG = "+torch2.12.0.cu133"
PLATFORM = "manylinux_2_28_x86_64.whl"


@pytest.fixture
def build(tmp_path):
    def run(name, *options, files=None, sources_at=None):
        tree = shutil.copytree(PROJECTS / "upstreams" / name, tmp_path / "tree")
        shutil.copytree(PROJECTS / "upstreams/common", tree, dirs_exist_ok=True)
        write_files(tree, files or {})
        recipe = tomllib.loads((DATA / f"recipes/{name}.toml").read_text())
        licences = [each["file"] for each in recipe.get("vendored", [])]
        write_files(tree, {file: LICENCE for file in licences if "$" not in file})
        # setup.py has to find its helper.
        (tree / "setup.py").write_text(
            "import sys; sys.path.insert(0, '')\n" + (tree / "setup.py").read_text()
        )
        for source in recipe.get("source", []):
            key = "git" if "git" in source else "url"
            source[key] = sources_at(source)
        first = {key: recipe["pin"][0].get(key, "") for key in ("version", "torch", "cuda")}
        pin = first | {"git": str(tree), "commit": commit_all(tree)}
        recipe["pin"] = [pin | {"unreleased": recipe["pin"][0].get("unreleased", False)}]
        recipe["check"] |= {"smoke": LOAD_EVERY_LIBRARY.format(name=name)}
        for table in (recipe, *recipe.get("override", [])):
            table.get("build", {}).pop("patches", None)
        directory = shutil.copytree(DATA / "recipes", tmp_path / "recipes")
        (directory / f"{name}.toml").write_text(tomli_w.dumps(recipe))
        out = ["--out", tmp_path / "dist", "--json"]
        return in_process("build", directory / f"{name}.toml", *options, *out).build

    return run


def requirements(built):
    with open_wheel(Path(built["wheel"])) as wheel:
        return set(wheel.headers("METADATA").get_all("Requires-Dist", []))


def test_torchvision(build):
    built = build("torchvision", "--archs", "8.0")
    assert requirements(built) == {"torch==2.12.0", "numpy", "nvidia-nvjpeg==13.*"}
    with open_wheel(Path(built["wheel"])) as wheel:
        bundled = {Path(n).name.partition("-")[0] for n in wheel.names if ".libs/" in n}
    assert bundled == {"libjpeg", "libpng16", "libsharpyuv", "libwebp"}


def test_torchaudio(build):
    assert requirements(build("torchaudio", "--archs", "8.0")) == {"torch>=2.12.0"}


def test_torchao(build):
    lookup = 'cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &driver_ptr, 0);'
    files = {"version.txt": "0.17.0", "torchao/csrc/cuda/mx_kernels/any.cuh": lookup}
    built = build("torchao", "--archs", "9.0", files=files)
    assert built["wheel"].endswith(f"torchao-0.17.0{TAG}-cp310-abi3-{PLATFORM}")
    assert "PTX" not in str(built["findings"])


def test_bitsandbytes(build):
    built = build("bitsandbytes", "--archs", "8.0 12.0")
    assert built["wheel"].endswith(f"-py3-none-{PLATFORM}")


def test_mslk(build):
    built = build("mslk")
    assert built["wheel"].endswith(f"mslk-1.2.0{TAG}-cp312-cp312-{PLATFORM}")
    assert built["targets"] == ["sm_100a", "sm_120a"]


def stack_with_gcc_11(directory):
    """The source stack's compilers, with a torch that need not be built first."""
    path = copy_stack(directory)
    source = load_stack(f"{DEFAULT_STACK}-source")
    compilers = {"gcc": source.stack.gcc, "glibc": source.stack.glibc}
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | compilers))
    shutil.copy(lock_dir(source) / "toolchain.toml", lock_dir(load_stack(str(path))))
    return path


@pytest.mark.parametrize(("gcc", "cuda"), [(13, "12.8"), (11, "13.1")])
def test_triton(build, tmp_path, gcc, cuda):
    archives = {
        "llvm" if cuda == "12.8" else "llvm-numbered": "include/llvm.h",
        "ptxas": "bin/ptxas",
        "ptxas-blackwell": "bin/ptxas",
        "cuobjdump": "bin/cuobjdump",
        "nvdisasm": "bin/nvdisasm",
        "crt-12" if cuda == "12.8" else "crt": "include/crt/host_config.h",
        "cudart": "include/cuda.h",
        "cupti": "include/cupti.h",
    }

    def archive(source):
        name = source["name"]
        if name in archives:
            write_files(tmp_path / name, {archives[name]: name, "lib/any": ""})
            ref = {"llvm": "0123abcd", "llvm-numbered": "0123abcd-almalinux-x64-2"}.get(name, cuda)
            with tarfile.open(tmp_path / f"{name}-{ref}.tar.gz", "w:gz") as tar:
                tar.add(tmp_path / name, name)
        return f"{tmp_path.as_uri()}/{name}-${{ref}}.tar.gz"

    versions = dict.fromkeys([*archives, "cudacrt"], cuda)
    files = {
        "cmake/nvidia-toolchain-version.json": json.dumps(versions),
        "third_party/nvidia/backend/compiler.py": "",
    }
    if "llvm" in archives:
        files["cmake/llvm-hash.txt"] = "0123abcd" * 5
    else:
        files["cmake/llvm-info.json"] = json.dumps({"llvm_hash": "0123abcd" * 5, "build_number": 2})
    stack = stack_with_gcc_11(tmp_path) if gcc == 11 else DEFAULT_STACK
    built = build("triton", "--stack", stack, files=files, sources_at=archive)
    assert built["version"] == f"3.7.0{TAG}"
    assert built["targets"] == []
    assert requirements(built) == set()
    with open_wheel(Path(built["wheel"])) as wheel:
        assert wheel.archive.read("triton/backends/nvidia/bin/ptxas") == b"ptxas"
        assert "triton/backends/nvidia/include/crt/host_config.h" in wheel.names
        # Only debug information names the file.
        assert b"/src/triton.cpp" not in wheel.archive.read("triton/_C/libtriton.so")


@pytest.mark.parametrize(
    ("name", "setup", "message"),
    [
        ("mslk", "", "no match for --build-variant"),
        ("triton", "", "does not read TRITON_OFFLINE_BUILD"),
        ("triton", "TRITON_OFFLINE_BUILD", "nvidia/backend does not exist"),
        ("torch", "", "cudnn has no include"),
        ("torchao", "", "no look-up of cuTensorMapEncodeTiled"),
        ("vllm", "", "does not add _vllm_fa3_C"),
    ],
)
def test_a_step_stops_on_a_source_that_it_does_not_know(tmp_path, name, setup, message):
    write_files(tmp_path, {"setup.py": setup})
    env = dict.fromkeys(["NVIDIA_ARCHIVES", "NVIDIA_LIBRARIES"], str(tmp_path))
    env["TORCH_CUDA_ARCH_LIST"] = "8.0"
    command = [sys.executable, DATA / f"recipes/steps/{name}.py"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr


def test_vllm(build, tmp_path):
    other = tmp_path / "other"
    write_files(
        other, {"CMakeLists.txt": "", "python/triton_kernels/triton_kernels/__init__.py": ""}
    )
    write_files(other, {"LICENSE": LICENCE, "include/cutlass/cutlass.h": LICENCE})
    commit = commit_all(other)
    git(other, "tag", "v4.4.2")
    files = {
        f"cmake/external_projects/{name}.cmake": f"GIT_TAG {commit}"
        for name in ("vllm_flash_attn", "flashmla", "deepgemm", "qutlass", "fmha_sm100")
    }
    files["cmake/external_projects/triton_kernels.cmake"] = (
        'set(DEFAULT_TRITON_KERNELS_TAG "v4.4.2")'
    )
    built = build("vllm", "--archs", "8.0 12.0", files=files, sources_at=lambda _: str(other))
    assert requirements(built) == {"torch==2.12.0", "torchvision==0.27.0", "torchaudio==2.11.0"}
    assert "PTX" not in str(built["findings"])  # though its FlashAttention 2 asks for 8.0+PTX


def test_torch(build):
    built = build("torch", "--archs", "8.0")
    assert built["wheel"].endswith(
        "-source/torch-2.12.0+cu133.sm80-cp312-cp312-manylinux_2_34_x86_64.whl"
    )
    declared = " ".join(sorted(requirements(built)))
    for text in ("]==13.3.*", "nvidia-cudnn-cu13", "nvidia-nccl-cu13"):
        assert text in declared
