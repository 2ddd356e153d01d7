"""Compare the doctor's verdicts with what really happens, on PyPI's wheels beside PyPI's torch.

The truth is whether the dynamic loader takes the wheel's main library after `import torch`.
With --time, this times the doctor on one healthy environment instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import uv

from cuwheels.cache import Cache
from cuwheels.cli.display import Display
from cuwheels.cli.output import show_table
from cuwheels.context import Context
from cuwheels.envs.toolchain import Installer
from cuwheels.fetch.settings import share_settings
from cuwheels.model.platforms import HOST_PLATFORM
from cuwheels.plan.catalog import DEFAULT_STACK, load_stack
from cuwheels.plan.locker import Locker
from tools.upstream_wheels import upstream_wheel

OLD_STACK = "torch2.8.0-cu129"
# The stack, the wheel, and its main library. bitsandbytes has one for each CUDA.
PAIRS = [
    (DEFAULT_STACK, "xformers 0.0.35", "xformers/_C.so"),
    (DEFAULT_STACK, "xformers 0.0.32.post1", "xformers/_C.so"),
    (DEFAULT_STACK, "torchvision 0.27.0", "torchvision/_C.so"),
    (DEFAULT_STACK, "torchvision 0.26.0", "torchvision/_C.so"),
    (DEFAULT_STACK, "torchvision 0.23.0", "torchvision/_C.so"),
    (DEFAULT_STACK, "torchaudio 2.11.0", "torchaudio/lib/libtorchaudio*.so"),
    (DEFAULT_STACK, "torchaudio 2.8.0", "torchaudio/lib/libtorchaudio.so"),
    (DEFAULT_STACK, "torchao 0.17.0", "torchao/_C_cutlass_90a*.so"),
    (DEFAULT_STACK, "bitsandbytes 0.49.2", "bitsandbytes/libbitsandbytes_cuda130.so"),
    (OLD_STACK, "torchvision 0.23.0", "torchvision/_C.so"),
    (OLD_STACK, "torchvision 0.27.0", "torchvision/_C.so"),
    (OLD_STACK, "xformers 0.0.32.post1", "xformers/_C.so"),
    (OLD_STACK, "xformers 0.0.35", "xformers/_C.so"),
]
HEALTHY = ["torchvision 0.27.0", "torchaudio 2.11.0", "torchao 0.17.0", "bitsandbytes 0.49.2"]
LOAD = "import ctypes, sys, torch; ctypes.CDLL(sys.argv[1])"


def uv_run(*arguments):
    subprocess.run([uv.find_uv_bin(), "--quiet", *arguments], check=True)


@contextmanager
def environment(stack, cache):
    """A venv over the stack's own torch."""
    with Display() as display, tempfile.TemporaryDirectory(dir=cache.directory("tmp")) as directory:
        ctx = Context(cache, display)
        locked = Locker(load_stack(stack), HOST_PLATFORM, ctx).python("3.12")
        prefix = Installer(ctx, lambda role, host: host).python(locked)
        uv_run("venv", "--system-site-packages", "--python", prefix / "bin/python", directory)
        uv_run("pip", "install", "--python", directory, "numpy", "pillow", "packaging")
        yield Path(directory)


def doctor(directory, *wheels):
    command = [sys.executable, "-m", "cuwheels", "doctor", *wheels, "--env", directory, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def verdict(report):
    loads = report["packages"][0]["loads"]
    errors = {f["code"] for f in report["findings"] if f["severity"] == "error"}
    return f"{loads} {' '.join(sorted(errors))}".strip()


def compare(stack, text, library, cache):
    wheel = upstream_wheel(text, cache)
    with environment(stack, cache) as directory:
        before = verdict(doctor(directory, wheel))
        uv_run("pip", "install", "--python", directory, "--no-deps", wheel)
        (path,) = directory.glob(f"lib/*/site-packages/{library}")
        load = subprocess.run([directory / "bin/python", "-c", LOAD, path], capture_output=True)
        return stack, text, "no" if load.returncode else "yes", before, verdict(doctor(directory))


def time_doctor(more_wheels, cache):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    wheels = [*(upstream_wheel(text, cache) for text in HEALTHY), *more_wheels]
    with environment(DEFAULT_STACK, cache) as directory:
        uv_run("pip", "install", "--python", directory, "--no-deps", *wheels)
        for run in ("first, with no bytecode yet", "second", "third"):
            started = time.monotonic()
            report = doctor(directory)
            seconds = time.monotonic() - started
            count = len(report["packages"])
            print(f"{run}: {seconds:.1f} s for {count} extensions; healthy: {report['ok']}")
    return not report["ok"]


def main():
    share_settings()
    cache = Cache.default()
    if sys.argv[1:2] == ["--time"]:
        return time_doctor(sys.argv[2:], cache)
    rows = [compare(*pair, cache) for pair in PAIRS]
    show_table([("stack", "wheel", "really loads", "doctor WHEEL", "doctor"), *rows], indent="")
    return any({cell.split()[0] for cell in row[2:]} != {row[2]} for row in rows)


if __name__ == "__main__":
    sys.exit(main())
