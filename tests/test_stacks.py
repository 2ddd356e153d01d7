"""New stacks, and torch from elsewhere than PyPI. A small stand-in plays that torch."""

import re
import subprocess
from dataclasses import replace

import pytest
from support import Quiet, copy_stack, in_process, serving

from cuwheels.cache import Cache
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.finish.pack import pack
from cuwheels.inputs import conda, pypi
from cuwheels.inputs.cuda_home import ask_toolkit
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.toolchain import Installer
from cuwheels.plan import GpuRequest, make_plan
from cuwheels.run.host import HostRunner
from cuwheels.spec.archs import Arch
from cuwheels.spec.catalog import DEFAULT_STACK, StackFile, load_recipe, load_stack
from cuwheels.spec.facts import known_toolkit
from cuwheels.spec.folders import user_folder
from cuwheels.spec.new_stack import new_stack


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--torch 2.12.0 --cuda 12.9", "built for CUDA 13, which a CUDA 12.9 toolkit cannot"),
        ("--torch 2.12.0+cu126 --cuda 13.3", "built for CUDA 12"),
        ("--torch 2.16.0 --cuda 13.3 --python 3.12 3.10", "no wheel for Python 3.10"),
        ("--torch 2.7.1 --cuda 12.6 --archs 12.0", "12.0 is too new for CUDA 12.6"),
        ("--torch 2.13.0 --cuda 13.3 --archs 7.0", "removed everything below 7.5"),
        ("--torch 2.8.0 --cuda 12.8 --archs 12.0f", "need CUDA 12.9"),
        ("--torch 2.7.1 --cuda 12.6 --gcc 14", "gcc 14 is too new for CUDA 12.6"),
        ("--torch 2.7.1 --cuda 11.8", "bad value for 'cuda'"),
        ("--torch newest --cuda 13.3", "neither one version nor"),
        ("--torch numpy-2.0-py3-none-any.whl --cuda 13.3", "not named like a torch wheel"),
        ("--torch 2.13.0", "needs both --torch and --cuda"),
        ("--torch 2.12.0 --cuda 13.3 --python 3.11", "is already a stack"),
    ],
)
def test_an_impossible_stack_is_refused_with_no_network(monkeypatch, options, reason):
    monkeypatch.delattr(conda, "solve")
    monkeypatch.delattr(pypi, "resolve")
    result = in_process("lock", *options.split())
    assert (result.code, reason in result.stderr) == (2, True), result.stderr


def test_a_new_stack_takes_the_usual_gpus_and_gcc_that_its_toolkit_allows():
    stack = new_stack(["2.7"], "12.3")
    assert (stack.torch, stack.gcc, max(stack.gpus)) == ("2.7.0", "12", Arch(9, 0))


def test_a_nightly_comes_from_its_own_index_and_gives_a_valid_version(tmp_path):
    stack = new_stack(["2.10.0.dev20250901"], "12.9")
    assert stack.torch_index == "https://download.pytorch.org/whl/nightly/cu129"
    plan = make_plan(load_recipe("xformers"), StackFile(tmp_path / "s.toml", stack))
    assert plan.version == "0.0.35+torch2.10.0.dev20250901.cu129"


def test_plan_says_where_reproducibility_is_unproven():
    assert "unproven" in in_process("plan", "flash-attn", "--stack", "torch2.12.0-cu126").stdout
    assert "unproven" not in in_process("plan", "flash-attn", "--stack", "torch2.8.0-cu129").stdout


def test_the_real_toolkit_agrees_with_the_table_and_wins_over_it(tiny, site):
    real = ask_toolkit(tiny.locks().toolchain, tiny.cache)
    assert real == known_toolkit("13.3")
    arguments = load_recipe("xformers"), load_stack(DEFAULT_STACK), GpuRequest((Arch(10, 7),), "")
    assert make_plan(*arguments, toolkit=real).targets == (Arch(10, 3),)
    assert make_plan(*arguments, toolkit=replace(real, gpus=(Arch(10, 7),))).targets == (
        Arch(10, 7),
    )


@pytest.mark.toolchain
def test_lock_writes_a_stack_that_other_commands_find(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    command = ["lock", "flash-attn", "--torch", "2.13.0", "--cuda", "13.3", "--python", "3.13"]
    path = user_folder("stacks") / "torch2.13.0-cu133.toml"
    assert in_process(*command).stdout == in_process(*command).stdout == f"{path}\n"
    planned = in_process("plan", "flash-attn", "--stack", path.stem, "--json").build
    assert (planned["version"], planned["python"]) == ("2.8.3+torch2.13.0.cu133", "3.13")

    assert in_process("lock", "--torch", "2.13.99", "--cuda", "13.3").code == 1
    assert list(path.parent.glob("*.toml")) == [path]


def torch_wheel(folder, version, requires="iniconfig"):
    info = folder / f"tree/torch-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    fields = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: {requires}\n"
    (info / "METADATA").write_text(fields)
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
    (folder / "tree/torch.py").write_text(f"import iniconfig\nprint({version!r})")
    wheel = folder / f"index/torch/torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    pack(folder / "tree", wheel)
    return wheel


@pytest.fixture
def install_torch(tmp_path):
    """Lock a stack on first use, install its torch, and return the version that it prints."""
    cache = Cache(tmp_path / "cache")

    def run(stack):
        stack_file = StackFile(tmp_path / "stack.toml", stack)
        locks = Locker(stack_file, cache, Quiet())
        prefix = Installer(cache, HostRunner().seen_at).python(locks.python("3.12"))
        assert not any("://" in path.read_text() for path in stack_file.lock_folder.iterdir())
        return subprocess.check_output([prefix / "bin/python", "-c", "import torch"], text=True)

    for name in ("conda", "conda-index"):
        cache.folder(name).rmdir()
        (cache.root / "v1" / name).symlink_to(Cache.default().folder(name))
    return run


@pytest.mark.toolchain
def test_a_shipped_stack_takes_torch_from_its_index_and_the_rest_from_pypi(tmp_path, install_torch):
    torch_wheel(tmp_path, "2.12.0+cu126")
    with serving(tmp_path / "index") as url:
        stack = load_stack("torch2.12.0-cu126").stack.model_copy(update={"torch_index": url})
        assert install_torch(stack) == "2.12.0+cu126\n"


@pytest.mark.toolchain
@pytest.mark.parametrize("by_url", [False, True])
def test_torch_from_a_wheel(tmp_path, install_torch, by_url):
    wheel = torch_wheel(tmp_path, "2.12.0+mine")
    with serving(wheel.parent) as url:
        location = f"{url}/{wheel.name.replace('+', '%2B')}" if by_url else str(wheel)
        assert install_torch(new_stack([location], "13.3")) == "2.12.0+mine\n"


@pytest.mark.toolchain
def test_a_torch_that_changed_after_locking_is_refused(tmp_path, install_torch):
    stack = new_stack([str(torch_wheel(tmp_path, "2.12.0"))], "13.3")
    Locker(StackFile(tmp_path / "stack.toml", stack), Cache.default(), Quiet()).python("3.12")
    torch_wheel(tmp_path, "2.12.0", requires="iniconfig>1")
    with pytest.raises(FetchFailed, match=re.compile("hash mismatch", re.IGNORECASE)):
        install_torch(stack)


@pytest.mark.toolchain
def test_a_torch_whose_name_hides_its_cuda_is_judged_by_what_it_brings(tmp_path, install_torch):
    wheel = torch_wheel(tmp_path, "2.12.0", requires="nvidia-cuda-runtime-cu12")
    with pytest.raises(BadInput, match="built for CUDA 12"):
        install_torch(new_stack([str(wheel)], "13.3"))


def test_lock_asks_no_container_engine_if_another_runner_is_chosen(tmp_path, monkeypatch):
    engine = tmp_path / "engine"
    engine.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked; exit 1\n")
    engine.chmod(0o755)
    monkeypatch.setenv("CUWHEELS_ENGINE", str(engine))
    lock = "lock", "xformers", "--stack", copy_stack(tmp_path), "--python", "3.12"
    assert in_process(*lock).code == 0
    assert not (tmp_path / "asked").exists()
    assert in_process(*lock, "--runner", "auto").code == 0
    assert (tmp_path / "asked").exists()
