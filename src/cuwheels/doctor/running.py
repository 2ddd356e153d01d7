"""Asking the environment's own programs, and its Python above all, what really happens."""

import io
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import PIPE
from typing import IO, Any

from cuwheels.diagnose.log import Explained, explain
from cuwheels.inputs.environment import Environment

SECONDS_IN_ALL = 600


@dataclass(frozen=True)
class Torch:
    version: str
    cuda: str | None
    cxx11_abi: bool
    archs: list[str]


@dataclass(frozen=True)
class Outcome:
    code: int
    output: str

    @property
    def explained(self) -> list[Explained]:
        return explain(io.BytesIO(self.output.encode()))

    @property
    def summary(self) -> str:
        if self.code == -signal.SIGALRM:
            return "it did not end in time"
        if self.code < 0:
            return f"it crashed Python ({signal.strsignal(-self.code)})"
        return next(reversed(self.output.strip().splitlines()), f"exit code {self.code}")


class Probe:
    """It starts at once, and the caller can read files while torch loads."""

    def __init__(self, process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
        self._process, self._errors = process, errors

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return self._answer("loaded")

    @property
    def torch(self) -> Torch | None:
        return Torch(**self._facts["torch"]) if self._facts.get("torch") else None

    @property
    def loaded(self) -> list[Path]:
        return list(map(Path, self._facts.get("loaded", [])))

    @property
    def failure(self) -> Outcome | None:
        """Of `import torch`."""
        if self._facts:
            return None
        code = self._process.wait()
        self._errors.seek(0)
        return Outcome(code, self._errors.read().decode(errors="replace"))

    def try_imports(self, modules: dict[str, list[str]]) -> dict[str, Outcome]:
        assert self._process.stdin
        if not self._facts:
            return {}
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(modules).encode() + b"\n")
        answers = self._answer("imports").get("imports", {})
        return {name: Outcome(*answer) for name, answer in answers.items()}

    def _answer(self, key: str) -> dict[str, Any]:
        assert self._process.stdout
        for line in self._process.stdout:
            with suppress(ValueError, TypeError):  # the environment may print when it starts
                if key in (answer := dict(json.loads(line))):
                    return answer
        return {}


@contextmanager
def probing(environment: Environment) -> Iterator[Probe]:
    code = Path(__file__).with_name("probe.py").read_text()
    command = [
        str(environment.executable),
        "-c",
        code,
        *["--torch"] * bool(environment.torch_folder),
    ]
    with (
        tempfile.TemporaryDirectory() as empty,
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command, 0, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=empty, start_new_session=True
        ) as process,
    ):

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(SECONDS_IN_ALL, stop)
        timer.start()
        try:
            yield Probe(process, errors)
        finally:
            timer.cancel()
            stop()


def output_of(*command: str | Path) -> str:
    """Nothing, if the program does not answer."""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run(command, capture_output=True, timeout=20).stdout
        return printed.decode(errors="replace")
    return ""
