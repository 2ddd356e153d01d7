"""Makes torch report the planned GPUs, for a setup.py that compiles no kernels without one."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

VARIABLE = "CUWHEELS_ASSUMED_GPUS"


class _AfterTorch:
    """torch asks for GPUs while it is imported, and must then still get the truth."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _assume_gpus(module.cuda)

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


def _assume_gpus(cuda: ModuleType) -> None:
    found = re.findall(r"(\d+)\.(\d)", os.environ[VARIABLE])
    gpus = [(int(major), int(minor)) for major, minor in found]
    vars(cuda).update(
        is_available=lambda: True,
        device_count=lambda: len(gpus),
        current_device=lambda: 0,
        get_device_capability=lambda device=None: gpus[device if isinstance(device, int) else 0],
    )


def install() -> None:
    sys.meta_path.insert(0, _AfterTorch())
