"""The Docker and Podman runner. The image gives only the system; the toolchain is mounted."""

import csv
import io
import os
import resource
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cuwheels.files import if_killed
from cuwheels.run.engine import Engine
from cuwheels.run.runner import FIXED_ROOT, Job, Mount


@dataclass
class ContainerRunner:
    engine: Engine
    image: str
    flags: tuple[str, ...] = ()
    name: str = "container"
    isolated: bool = True

    def seen_at(self, role: str, host: Path) -> Path:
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
        """The trial writes through a mount, which an engine on another machine cannot do."""
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            mount = Mount(Path(folder), FIXED_ROOT / "work", writable=True)
            with self.command(Job(["/bin/sh", "-c", ": >seen"], mount.seen, {}, [mount])) as trial:
                result = subprocess.run(trial, capture_output=True, text=True)
            if Path(folder, "seen").exists():
                return None
        return result.stderr.strip() or "the container cannot write to this machine's folders"

    def _gpu_flags(self) -> list[str]:
        """None if the engine cannot pass GPUs through; the check is then reported as not run."""
        flag = "--device=nvidia.com/gpu=all" if self.engine.is_podman else "--gpus=all"
        with_gpu = replace(self, flags=(*self.flags, flag))
        with with_gpu.command(Job(["/bin/sh", "-c", ":"], Path("/"), {}, [])) as trial:
            return [] if subprocess.run(trial, capture_output=True).returncode else [flag]


def flag_choices(engine: Engine) -> list[tuple[str, ...]]:
    """The engine's defaults, and then what Podman needs on a confined machine.

    It asks for more than the hard limits, and its default runtime refuses hybrid cgroups.
    """
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
    limits = [f"--ulimit={name}={min(n, 4096) if n > 0 else 4096}" for name, n in hard.items()]
    return [(), (*limits,), (*limits, "--runtime=runc")] if engine.is_podman else [()]


def _mount(mount: Mount) -> str:
    """The option's value is one CSV row, so a comma in a path has to be quoted."""
    fields = ["type=bind", f"source={mount.host.resolve()}", f"target={mount.seen}"]
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields + ["readonly"] * (not mount.writable))
    return f"--mount={row.getvalue()}"
