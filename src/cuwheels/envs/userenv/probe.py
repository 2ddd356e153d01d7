"""Runs under the environment's own Python, which may be old and has no cuwheels.

Each answer is one line of JSON. With --describe, it tells of the environment and imports nothing
of it. Otherwise it imports torch and tells what that loaded. It then reads which modules to import,
tries each package in a process of its own, and gives a second answer.
"""

from __future__ import annotations

import ctypes
import gc
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import signal
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

SECONDS_TO_IMPORT = 120


def environment_facts() -> dict[str, Any]:
    torch = importlib.util.find_spec("torch")
    packages: dict[str, str] = {}
    for found in importlib.metadata.distributions():
        name = found.metadata and found.metadata["Name"]
        if name:
            packages.setdefault(re.sub("[-_.]+", "-", name).lower(), found.version)
    free_threaded = "t" if "t" in getattr(sys, "abiflags", "") else ""
    return {
        "python": f"{sys.version_info[0]}.{sys.version_info[1]}{free_threaded}",
        "torch": torch and torch.origin,
        "packages": packages,
        "path": [entry for entry in sys.path if entry],
        "site_packages": sysconfig.get_path("platlib"),
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1] or None,
    }


def torch_facts() -> dict[str, Any]:
    torch: Any = __import__("torch")
    flags = getattr(torch._C, "_cuda_getArchFlags", str)()
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "archs": (flags or "").split(),
    }


def loaded_libraries() -> list[str]:
    with suppress(OSError):
        ctypes.CDLL("libstdc++.so.6")
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line and ".so" in line})


def start_import(modules: list[str], output: Any) -> int:
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        signal.alarm(SECONDS_TO_IMPORT)
        for module in modules:
            __import__(module)
        code = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def main() -> None:
    gc.disable()  # importing makes many objects and little garbage
    # Whatever a package prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if "--describe" in sys.argv:
        print("\n" + json.dumps(environment_facts()), file=answers)
        return
    torch = torch_facts() if "--torch" in sys.argv else None
    print("\n" + json.dumps({"torch": torch, "loaded": loaded_libraries()}), file=answers)
    wanted = list(json.loads(sys.stdin.readline() or "{}").items())
    results = {}
    at_once = max(8, len(os.sched_getaffinity(0)))
    while wanted:
        batch = wanted[:at_once]
        wanted = wanted[at_once:]
        started = {}
        for name, modules in batch:
            output = tempfile.TemporaryFile()  # noqa: SIM115
            started[name] = start_import(modules, output), output
        for name, (pid, output) in started.items():
            status = os.waitpid(pid, 0)[1]
            if os.WIFSIGNALED(status):
                code = -os.WTERMSIG(status)
            else:
                code = os.WEXITSTATUS(status)
            output.seek(0)
            results[name] = code, output.read()[-100_000:].decode(errors="replace")
    print(json.dumps({"imports": results}), file=answers)
    os._exit(0)


if __name__ == "__main__":
    main()
