"""The Docker and Podman runner. The image gives only the system; the toolchain is mounted."""

import csv
import io
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cuwheels.envs.runners.guard import if_killed
from cuwheels.envs.runners.runner import FIXED_ROOT, Job, Mount, RunnerUnavailable

# Podman allows 2,048 tasks by default, which a build on a large machine passes. Newer runtimes
# take both 0 and -1 for a limit of one (Podman issue 29422).
NO_TASK_LIMIT = "--pids-limit=1000000"
ANSWER_SECONDS = 30
PULL_SECONDS = 600
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
TRIAL = f'(read -r id <{BOOT_ID}; echo "$id" >kernel); [ -S ../socket/steps ] && : >socket'
# A container's processes are the engine's children, so only a shell inside knows their CPU time.
TIMES_DIR = Path("/run/cuwheels")
TIMED = f'env -i "$@"; code=$?; times >{TIMES_DIR}/times; exit $code'


class NoImage(RunnerUnavailable):
    """The engine tried to pull the image, and failed."""


@dataclass(frozen=True)
class Engine:
    program: str
    is_podman: bool = False
    rootless: bool = False

    def ask(self, *words: str, timeout: int = ANSWER_SECONDS) -> tuple[bool, str]:
        """Return whether the command succeeded, and its output or the last line of its error."""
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

    def require_image(self, image: str, offline: bool) -> None:
        if self.ask("image", "inspect", image)[0]:
            return
        if offline or _is_local(image):
            raise RunnerUnavailable(f"the image {image} is not on this machine")
        pulled, error = self.ask("pull", image, timeout=PULL_SECONDS)
        if not pulled:
            raise NoImage(error)

    def registry_digest(self, image: str) -> str | None:
        """The digest that the image's registry gives now, if it answers."""
        if _is_local(image) or not self.ask("pull", image, timeout=PULL_SECONDS)[0]:
            return None
        template = "{{index .RepoDigests 0}}"
        if self.is_podman:
            template = "{{.Digest}}"
        found, text = self.ask("image", "inspect", f"--format={template}", image)
        return text.rpartition("@")[2] if found else None


def engine_programs() -> Iterator[str]:
    chosen = os.environ.get("CUWHEELS_ENGINE")
    return filter(None, map(shutil.which, [chosen] if chosen else ["podman", "docker"]))


def connect_engine(program: str) -> Engine:
    # `docker` may be Podman under another name.
    is_podman = "podman" in Engine(program).ask("--version")[1].lower()
    template = "{{.SecurityOptions}}"
    if is_podman:
        template = "{{.Host.Security.Rootless}}"
    answered, text = Engine(program).ask("info", f"--format={template}")
    if not answered:
        raise RunnerUnavailable(text or f"{Path(program).name} does not answer")
    return Engine(program, is_podman, rootless=text == "true" or "name=rootless" in text)


def registry_digest(image: str) -> str | None:
    """Ask each engine in turn for the image's current digest."""
    for program in engine_programs():
        with suppress(RunnerUnavailable):
            digest = connect_engine(program).registry_digest(image)
            if digest:
                return digest
    return None


def _is_local(image: str) -> bool:
    """Whether the image was built or imported here, so that no registry has it."""
    return image.startswith("localhost/")


@dataclass
class ContainerRunner:
    engine: Engine
    image: str
    scratch: Path
    flags: tuple[str, ...] = ()
    name: str = "container"
    has_fixed_paths: bool = True
    cpu_seconds: float = 0

    def hides_network(self) -> bool:
        return True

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
        if self.engine.rootless:
            user = "0:0"
        else:
            user = f"{os.getuid()}:{os.getgid()}"
        words.append(f"--user={user}")
        if job.has_terminal:
            words += ["--interactive", "--tty"]
        if job.gpu:
            words += self._gpu_flags()
        variables = [f"{variable}={value}" for variable, value in job.env.items()]
        timed = ["--entrypoint=/bin/sh", self.image, "-c", TIMED, "-"]
        # Killing the client, or cuwheels, leaves the container running.
        try:
            with self._counting_cpu() as times, if_killed(self.engine.program, "kill", name):
                yield [*words, _mount(times), *timed, *variables, *map(str, job.argv)]
        except BaseException:
            self.engine.ask("kill", name)
            self.engine.ask("rm", "--force", name)
            raise

    @contextmanager
    def _counting_cpu(self) -> Iterator[Mount]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            times = Path(directory, "times")
            times.touch()
            with times.open() as file:  # opened first, since the job could leave a link there
                yield Mount(Path(directory), TIMES_DIR, writable=True)
                used = re.findall(r"(\d+)m(\d+\.\d+)s", file.read(1000))
        self.cpu_seconds += sum(60 * int(minutes) + float(seconds) for minutes, seconds in used)

    def why_unusable(self) -> str | None:
        """Test the shared directories and sockets, which a remote or virtual engine cannot give."""
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as work,
            tempfile.TemporaryDirectory(prefix="cuwheels-") as sockets,
            socket.socket(socket.AF_UNIX) as server,
        ):
            server.bind(f"{sockets}/steps")
            mounts = [Mount(Path(work), FIXED_ROOT / "work", writable=True)]
            mounts.append(Mount(Path(sockets), FIXED_ROOT / "socket"))
            with self.command(Job(["/bin/sh", "-c", TRIAL], mounts[0].inside, {}, mounts)) as trial:
                error = subprocess.run(trial, capture_output=True, text=True).stderr.strip()
            if not Path(work, "kernel").exists():
                return error or "the container cannot write to this machine's directories"
            if Path(work, "kernel").read_text() != BOOT_ID.read_text():
                return "it runs in a virtual machine, from which no socket here can be reached"
            if not Path(work, "socket").exists():
                return f"it does not see {Path(sockets).parent}, which TMPDIR can move"
        return None

    def _gpu_flags(self) -> list[str]:
        """The flags that pass GPUs through. Without them the check is reported as not run."""
        flag = "--gpus=all"
        if self.engine.is_podman:
            flag = "--device=nvidia.com/gpu=all"
        with_gpu = replace(self, flags=(*self.flags, flag))
        with with_gpu.command(Job(["/bin/sh", "-c", ":"], Path("/"), {}, [])) as trial:
            if not subprocess.run(trial, capture_output=True).returncode:
                return [flag]
            return []


def flag_choices(engine: Engine) -> list[tuple[str, ...]]:
    """The sets of flags to try: the engine's defaults, then those for Podman on a confined machine.

    There, Podman asks for more than the hard limits, and its runtime refuses hybrid cgroups.
    """
    import resource  # not on every system that prints our help

    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
    limits = [f"--ulimit={name}={min(n, 4096) if n > 0 else 4096}" for name, n in hard.items()]
    choices = [(), (*limits,), (*limits, "--runtime=runc")]
    if not engine.is_podman:
        return [()]
    return [(NO_TASK_LIMIT, *flags) for flags in choices]


def _mount(mount: Mount) -> str:
    """The --mount option. Its value is one CSV row, so a comma in a path is quoted."""
    fields = ["type=bind", f"source={mount.host.resolve()}", f"target={mount.inside}"]
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields if mount.writable else [*fields, "readonly"])
    return f"--mount={row.getvalue()}"
