"""Asking a user's Python what it has installed, and what its torch loads."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import PIPE
from typing import IO, Any

from cuwheels.errors import BadInput
from cuwheels.model.record import TorchBuild

PROBE_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class UserEnv:
    executable: Path
    python: str
    packages: dict[str, str]
    torch_dir: Path | None
    path: list[str]
    site_packages: Path
    machine: str
    glibc: str | None

    def torch(self) -> TorchBuild:
        if self.torch_dir is None or not (self.torch_dir / "version.py").exists():
            raise BadInput(f"{self.executable} has no torch.", "Install torch there first.")
        text = (self.torch_dir / "version.py").read_text()
        return TorchBuild.parse(text, self.torch_dir.parent)

    def cuda_torch(self) -> TorchBuild:
        """Which CUDA build of torch it has. Any other case is an error."""
        torch = self.torch()
        if torch.cuda is None:
            raise BadInput(
                f"torch {torch.version} in {self.executable} is not a CUDA build.",
                "Install a CUDA build of torch there; `cuwheels matrix` lists them.",
            )
        return torch

    @property
    def inherits_torch(self) -> bool:
        """Whether torch comes from the base Python, as in a venv over a container's own."""
        site_packages = self.site_packages.resolve()
        return self.torch_dir is not None and self.torch_dir.parent.resolve() != site_packages

    @property
    def uses_pip(self) -> bool:
        """Whether to install with pip. uv is used if it made the environment, or pip is absent."""
        settings = self.executable.parents[1] / "pyvenv.cfg"
        made_by_uv = settings.exists() and "\nuv = " in settings.read_text(errors="replace")
        return "pip" in self.packages and not made_by_uv


def active_python() -> Path | None:
    """The Python of the activated venv or conda environment."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if prefix and Path(prefix, "bin/python").exists():
        return Path(prefix, "bin/python")
    return None


def usual_python() -> str:
    """The Python that the user's shell would run, wherever cuwheels is installed."""
    return str(active_python() or shutil.which("python") or "python3")


def read_user_env(python: str | Path) -> UserEnv:
    """Describe an environment, given its Python or its directory. Nothing of it is imported."""
    path = Path(python).expanduser()
    found = shutil.which(path / "bin/python" if path.is_dir() else path)
    fix = "Give the path of the environment's Python, as in --env .venv/bin/python."
    if found is None:
        raise BadInput(f"{python} is not a Python.", fix)
    executable = Path(found).absolute()  # not resolved: a venv's Python is a link
    with suppress(OSError), _running_probe(executable, "--describe") as probe:
        facts = probe.answer("site_packages")
        if facts:
            torch = facts.pop("torch")
            site_packages = Path(facts.pop("site_packages"))
            torch_dir = Path(torch).parent if torch else None
            return UserEnv(executable, torch_dir=torch_dir, site_packages=site_packages, **facts)
    raise BadInput(f"{python} did not answer as a Python does.", fix)


@dataclass(frozen=True)
class ImportedTorch:
    version: str
    cuda: str | None
    cxx11_abi: bool
    archs: list[str]


@dataclass(frozen=True)
class ImportResult:
    code: int
    output: str

    @property
    def summary(self) -> str:
        if self.code == -signal.SIGALRM:
            return "it did not end in time"
        if self.code < 0:
            return f"it crashed Python ({signal.strsignal(-self.code)})"
        return next(reversed(self.output.strip().splitlines()), f"exit code {self.code}")


class Probe:
    """A running `probe.py`. It starts at once, so the caller can read files while torch loads."""

    def __init__(self, process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
        self._process = process
        self._errors = errors

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return self.answer("loaded")

    @property
    def torch(self) -> ImportedTorch | None:
        if not self._facts.get("torch"):
            return None
        return ImportedTorch(**self._facts["torch"])

    @property
    def loaded(self) -> list[Path]:
        return list(map(Path, self._facts.get("loaded", [])))

    @property
    def failure(self) -> ImportResult | None:
        """How `import torch` failed, if it did."""
        if self._facts:
            return None
        code = self._process.wait()
        self._errors.seek(0)
        return ImportResult(code, self._errors.read().decode(errors="replace"))

    def try_imports(self, modules: dict[str, list[str]]) -> dict[str, ImportResult]:
        assert self._process.stdin
        if not self._facts:
            return {}
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(modules).encode() + b"\n")
        answers = self.answer("imports").get("imports", {})
        return {name: ImportResult(*answer) for name, answer in answers.items()}

    def answer(self, key: str) -> dict[str, Any]:
        assert self._process.stdout
        for line in self._process.stdout:
            with suppress(ValueError, TypeError):  # the environment may print when it starts
                answer = dict(json.loads(line))
                if key in answer:
                    return answer
        return {}


def probing(user: UserEnv) -> AbstractContextManager[Probe]:
    return _running_probe(user.executable, "--torch" if user.torch_dir else "--no-torch")


@contextmanager
def _running_probe(python: Path, mode: str) -> Iterator[Probe]:
    command = [str(python), "-c", Path(__file__).with_name("probe.py").read_text(), mode]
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

        timer = threading.Timer(PROBE_TIMEOUT_SECONDS, stop)
        timer.start()
        try:
            yield Probe(process, errors)
        finally:
            timer.cancel()
            stop()


def output_of(*command: str | Path) -> str:
    """What a program prints; nothing if it does not answer."""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run(command, capture_output=True, timeout=20).stdout
        return printed.decode(errors="replace")
    return ""
