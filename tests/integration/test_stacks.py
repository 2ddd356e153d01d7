"""New stacks, and torch from elsewhere than PyPI. A small stub plays that torch."""

import re
import subprocess
from dataclasses import replace

import pytest
from support.commands import in_process
from support.http import serving
from support.projects import assert_locks_name_no_url

from cuwheels.build.pack import pack
from cuwheels.cache import Cache
from cuwheels.context import Context
from cuwheels.envs.runners.runner import HostRunner
from cuwheels.envs.toolchain import Installer
from cuwheels.envs.toolkit import ask_toolkit
from cuwheels.errors import BadInput, FetchFailed
from cuwheels.model.arch import Arch
from cuwheels.model.facts import known_toolkit
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, StackFile, load_recipe, load_stack, user_dir
from cuwheels.plan.lock_store import LockStore
from cuwheels.plan.locker import Locker
from cuwheels.plan.plan import make_plan
from cuwheels.plan.stacks import new_stack
from cuwheels.plan.targets import GpuRequest


def test_the_real_toolkit_agrees_with_the_table_and_wins_over_it(tiny, workspace):
    real = ask_toolkit(tiny.locks().toolchain, tiny.ctx)
    assert real == known_toolkit("13.3")
    arguments = load_recipe("xformers"), load_stack(DEFAULT_STACK), GpuRequest((Arch(10, 7),), "")
    assert make_plan(*arguments, toolkit=real).targets == (Arch(10, 3),)
    assert make_plan(*arguments, toolkit=replace(real, gpus=(Arch(10, 7),))).targets == (
        Arch(10, 7),
    )


def test_lock_writes_a_stack_that_other_commands_find(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    command = ["lock", "flash-attn", "--torch", "2.13.0", "--cuda", "13.3", "--python", "3.13"]
    path = user_dir("stacks") / "torch2.13.0-cu133.toml"
    for _ in range(2):
        assert in_process(*command).stdout == f"{path}\n"
    planned = in_process("plan", "flash-attn", "--stack", path.stem, "--json").build
    assert planned["version"] == "2.8.3.post2+torch2.13.0.cu133"
    assert planned["python"] == "3.13"

    assert in_process("lock", "--torch", "2.13.99", "--cuda", "13.3").code == 1
    assert list(path.parent.glob("*.toml")) == [path]


@pytest.mark.parametrize(
    ("cuda", "gcc", "is_shared"),
    [("13.3.0", "13", True), ("13.3.0", "14", False), ("13.3", "13", False)],
)
def test_a_new_stack_takes_the_default_toolchain_if_it_asks_for_it(cuda, gcc, is_shared, tmp_path):
    stack = new_stack([str(torch_wheel(tmp_path, "2.12.0"))], cuda, gcc=gcc)
    new = StackFile(tmp_path / "new.toml", stack)
    Locker(new, HOST_PLATFORM, Context()).python("3.12")
    usual = LockStore(load_stack(DEFAULT_STACK), HOST_PLATFORM).read("toolchain")
    assert LockStore(new, HOST_PLATFORM).read("toolchain") == (usual if is_shared else None)


def torch_wheel(directory, version, requires="iniconfig"):
    info = directory / f"tree/torch-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    fields = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: {requires}\n"
    (info / "METADATA").write_text(fields)
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
    (directory / "tree/torch.py").write_text(f"import iniconfig\nprint({version!r})")
    wheel = directory / f"index/torch/torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    pack(directory / "tree", wheel)
    return wheel


@pytest.fixture
def install_torch(tmp_path):
    """Lock a stack on first use, install its torch, and return the version that it prints."""
    cache = Cache(tmp_path / "cache")

    def run(stack):
        stack_file = StackFile(tmp_path / "stack.toml", stack)
        locks = Locker(stack_file, HOST_PLATFORM, Context(cache))
        prefix = Installer(Context(cache), HostRunner().container_path).python(locks.python("3.12"))
        assert_locks_name_no_url(stack_file)
        return subprocess.check_output([prefix / "bin/python", "-c", "import torch"], text=True)

    for name in ("conda", "conda-index"):
        cache.directory(name).rmdir()
        (cache.root / "v1" / name).symlink_to(Cache.default().directory(name))
    return run


def test_a_shipped_stack_takes_torch_from_its_index_and_the_rest_from_pypi(tmp_path, install_torch):
    torch_wheel(tmp_path, "2.12.0+cu126")
    with serving(tmp_path / "index") as url:
        stack = load_stack("torch2.12.0-cu126").stack.model_copy(update={"torch_index": url})
        assert install_torch(stack) == "2.12.0+cu126\n"


@pytest.mark.parametrize("by_url", [False, True])
def test_torch_from_a_wheel(tmp_path, install_torch, by_url):
    wheel = torch_wheel(tmp_path, "2.12.0+mine")
    with serving(wheel.parent) as url:
        location = f"{url}/{wheel.name.replace('+', '%2B')}" if by_url else str(wheel)
        assert install_torch(new_stack([location], "13.3")) == "2.12.0+mine\n"


def test_a_torch_that_changed_after_locking_is_refused(tmp_path, install_torch):
    stack = new_stack([str(torch_wheel(tmp_path, "2.12.0"))], "13.3")
    Locker(
        StackFile(tmp_path / "stack.toml", stack), HOST_PLATFORM, Context(Cache.default())
    ).python("3.12")
    torch_wheel(tmp_path, "2.12.0", requires="iniconfig>1")
    with pytest.raises(FetchFailed, match=re.compile("hash mismatch", re.IGNORECASE)):
        install_torch(stack)


def test_a_torch_whose_name_hides_its_cuda_is_judged_by_what_it_brings(tmp_path, install_torch):
    wheel = torch_wheel(tmp_path, "2.12.0", requires="nvidia-cuda-runtime-cu12")
    with pytest.raises(BadInput, match="built for CUDA 12"):
        install_torch(new_stack([str(wheel)], "13.3"))
