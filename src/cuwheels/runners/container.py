"""The Docker and Podman runner. The image gives only the system; the toolchain is mounted."""

import csv
import io
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cuwheels.catalog import DATA
from cuwheels.files import file_digest, json_digest
from cuwheels.runners.guard import if_killed
from cuwheels.runners.runner import FIXED_ROOT, Job, Mount, RunnerUnavailable

DOCKERFILE = DATA / "docker/Dockerfile"
QUICK, SLOW = 30, 600


class NoImage(RunnerUnavailable):
    """The engine tried to fetch or build the image, and failed."""


@dataclass(frozen=True)
class Engine:
    program: str
    is_podman: bool = False
    rootless: bool = False

    def ask(self, *words: str, timeout: int = QUICK) -> tuple[bool, str]:
        """Whether the command succeeded, and its output or the last line of its complaint."""
        try:
            result = subprocess.run(
                [self.program, *words],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return False, str(error)
        if result.returncode:
            return False, result.stderr.strip().rpartition("\n")[2]
        return True, result.stdout.strip()

    def image_from(self, base: str, offline: bool) -> str:
        """Return the name of the build image on top of `base`, building it if need be."""
        name = f"localhost/cuwheels:{json_digest([base, file_digest(DOCKERFILE)])[:16]}"
        if self._has(name):
            return name
        if (offline or _is_local(base)) and not self._has(base):
            raise RunnerUnavailable(f"the image {base} is not on this machine")
        build = ["build", f"--build-arg=BASE={base}", f"--tag={name}", str(DOCKERFILE.parent)]
        built, complaint = self.ask(*build, timeout=SLOW)
        if not built:
            raise NoImage(complaint)
        return name

    def registry_digest(self, image: str) -> str | None:
        """The digest that the image's registry gives now, if it answers."""
        if _is_local(image) or not self.ask("pull", image, timeout=SLOW)[0]:
            return None
        template = "{{.Digest}}" if self.is_podman else "{{index .RepoDigests 0}}"
        found, text = self.ask("image", "inspect", f"--format={template}", image)
        return text.rpartition("@")[2] if found else None

    def _has(self, image: str) -> bool:
        return self.ask("image", "inspect", image)[0]


def engine_programs() -> Iterator[str]:
    chosen = os.environ.get("CUWHEELS_ENGINE")
    return filter(None, map(shutil.which, [chosen] if chosen else ["podman", "docker"]))


def connect_engine(program: str) -> Engine:
    # `docker` may be Podman under another name.
    is_podman = "podman" in Engine(program).ask("--version")[1].lower()
    template = "{{.Host.Security.Rootless}}" if is_podman else "{{.SecurityOptions}}"
    answered, text = Engine(program).ask("info", f"--format={template}")
    if not answered:
        raise RunnerUnavailable(text or f"{Path(program).name} does not answer")
    return Engine(program, is_podman, rootless=text == "true" or "name=rootless" in text)


def _is_local(image: str) -> bool:
    """Whether the image was built or imported here, so that no registry has it."""
    return image.startswith("localhost/")


@dataclass
class ContainerRunner:
    engine: Engine
    image: str
    flags: tuple[str, ...] = ()
    name: str = "container"
    isolated: bool = True

    def container_path(self, role: str, host: Path) -> Path:
        return FIXED_ROOT / role

    @contextmanager
    def command(self, job: Job) -> Iterator[list[str]]:
        name = f"cuwheels-{secrets.token_hex(6)}"
        words = [self.engine.program, "run", "--rm", "--name", name, *self.flags]
        words += ["--network=none", "--hostname=cuwheels", "--tmpfs=/tmp:exec", "--cap-drop=ALL"]
        words += ["--security-opt=no-new-privileges", "--security-opt=label=disable"]
        words += ["--log-driver=none", f"--workdir={job.cwd}", *map(_mount, job.mounts)]
        # In a rootless engine, root is the caller.
        words += ["--user=0:0" if self.engine.rootless else f"--user={os.getuid()}:{os.getgid()}"]
        if job.gpu:
            words += self._gpu_flags()
        variables = [f"{variable}={value}" for variable, value in job.env.items()]
        words += ["--entrypoint=env", self.image, "-i", *variables, *map(str, job.argv)]
        # Killing the client, or cuwheels, leaves the container running.
        try:
            with if_killed(self.engine.program, "kill", name):
                yield words
        except BaseException:
            self.engine.ask("kill", name)
            self.engine.ask("rm", "--force", name)
            raise

    def why_unusable(self, scratch: Path) -> str | None:
        """Try to write through a mount, which an engine on another machine cannot do."""
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            mount = Mount(Path(directory), FIXED_ROOT / "work", writable=True)
            with self.command(
                Job(["/bin/sh", "-c", ": >seen"], mount.inside, {}, [mount])
            ) as trial:
                result = subprocess.run(trial, capture_output=True, text=True)
            if Path(directory, "seen").exists():
                return None
        return result.stderr.strip() or "the container cannot write to this machine's directories"

    def _gpu_flags(self) -> list[str]:
        """The flags that pass GPUs through. Without them the check is reported as not run."""
        flag = "--device=nvidia.com/gpu=all" if self.engine.is_podman else "--gpus=all"
        with_gpu = replace(self, flags=(*self.flags, flag))
        with with_gpu.command(Job(["/bin/sh", "-c", ":"], Path("/"), {}, [])) as trial:
            return [] if subprocess.run(trial, capture_output=True).returncode else [flag]


def flag_choices(engine: Engine) -> list[tuple[str, ...]]:
    """The engine's defaults, and then what Podman needs on a confined machine.

    It asks for more than the hard limits, and its default runtime refuses hybrid cgroups.
    """
    import resource  # not on every system that prints our help

    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
    limits = [f"--ulimit={name}={min(n, 4096) if n > 0 else 4096}" for name, n in hard.items()]
    return [(), (*limits,), (*limits, "--runtime=runc")] if engine.is_podman else [()]


def _mount(mount: Mount) -> str:
    """The --mount option. Its value is one CSV row, so a comma in a path is quoted."""
    fields = ["type=bind", f"source={mount.host.resolve()}", f"target={mount.inside}"]
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields if mount.writable else [*fields, "readonly"])
    return f"--mount={row.getvalue()}"
