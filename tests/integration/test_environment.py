"""Building for a user's own environment, and lending the toolchain to their shell."""

import os
import subprocess
import tempfile
from pathlib import Path

from support.commands import cuwheels

from cuwheels.cache import Cache
from cuwheels.envs.userenv.environment import read_user_env
from cuwheels.fetch import conda, pypi
from cuwheels.model.platforms import HOST_PLATFORM


def test_a_wheel_is_installed_beside_a_real_torch_which_stays_as_it_was(tiny, wheel):
    base = tiny.locks().base
    with tempfile.TemporaryDirectory(dir=Cache.default().directory("tmp")) as directory:
        prefix = Path(directory)
        python = Path(directory, "bin/python")
        conda.install(base.interpreter, prefix, prefix, tiny.ctx)
        pypi.install(base.packages, python, HOST_PLATFORM, tiny.ctx)
        before = read_user_env(python).packages
        built = tiny.build(tiny.directory / "dist", "--env", python, "--install").build
        assert built["up_to_date"]
        checks = {check["name"]: check["status"] for check in built["in_environment"]["checks"]}
        assert checks == {"smoke test": "passed", "linking": "passed"}
        assert read_user_env(python).packages == before | {"tiny-ext": "1.0+torch2.12.0.cu133.sm80"}

        # The same version number, but a vendor's build with other symbols.
        (library,) = prefix.glob("lib/python3.12/site-packages/torch/lib/libc10.so")
        other = library.read_bytes().replace(b"_ZNK3c106Device3str", b"_ZNK3c106Device3stx")
        library.unlink()  # a hard link into the cache
        library.write_bytes(other)
        refused = tiny.build(tiny.directory / "dist", "--env", python)
        assert refused.code == 1
        assert "undefined symbol c10::Device::str" in refused.stderr


def test_env_lends_the_toolchain_to_a_shell(tiny, tmp_path):
    exports = cuwheels("env", "--archs", "86 9.0a").stdout
    (tmp_path / "k.cu").write_text("__global__ void k() {}\nint main() { return __GNUC__; }")
    script = f'{exports}\nnvcc k.cu -cudart shared -o k; ./k; echo "$? $TORCH_CUDA_ARCH_LIST $PATH"'
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ.get("HOME", "")}
    printed = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, env=env, text=True)
    assert printed.startswith("13 8.6;9.0a /")
    assert printed.endswith(":/usr/bin:/bin\n")
