"""The bubblewrap runner: fixed paths, no network, and of the host only its system libraries."""

import subprocess
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from cuwheels.envs.runners.guard import guarded
from cuwheels.envs.runners.runner import FIXED_ROOT, Job

# The locked tools need glibc and /bin/sh. Headers and /usr/local stay out of sight.
SYSTEM_PATHS = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64"),
    "/etc/ld.so.cache",
)
# Debian's libcuda.so.1 is a link through this directory.
ALTERNATIVES = "/etc/alternatives"
# Ubuntu sets it from 24.04 on.
APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@dataclass
class SandboxRunner:
    bwrap: Path
    name: str = "sandbox"
    has_fixed_paths: bool = True
    cpu_seconds: float = 0

    def hides_network(self) -> bool:
        return True

    def container_path(self, role: str, host: Path) -> Path:
        return FIXED_ROOT / role

    def command(self, job: Job) -> AbstractContextManager[list[str]]:
        words: list[str | Path] = [self.bwrap, "--unshare-all", "--die-with-parent", "--clearenv"]
        words += ["--cap-drop", "ALL", "--hostname", "cuwheels", "--chdir", job.cwd]
        # With no init in between, the job's CPU time is counted as our child's.
        words += ["--as-pid-1"]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in map(Path, SYSTEM_PATHS):
            if path.is_symlink() and path.is_dir():
                words += ["--symlink", path.readlink(), path]
            elif path.exists():
                words += ["--ro-bind", path, path]
        if job.gpu:
            words += ["--ro-bind", "/sys", "/sys"]
            words += ["--ro-bind-try", ALTERNATIVES, ALTERNATIVES]
            for device in (*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")):
                words += ["--dev-bind", device, device]
        for mount in job.mounts:
            words += ["--bind" if mount.writable else "--ro-bind", mount.host, mount.inside]
        for name, value in job.env.items():
            words += ["--setenv", name, value]
        return nullcontext(guarded([str(word) for word in (*words, "--", *job.argv)]))

    def why_unusable(self) -> str | None:
        with self.command(Job(["/bin/sh", "-c", ":"], Path("/"), {}, [])) as trial:
            result = subprocess.run(trial, capture_output=True, text=True)
        if not result.returncode:
            return None
        problem = result.stderr.strip() or "bwrap failed"
        if APPARMOR_SETTING.exists() and APPARMOR_SETTING.read_text().strip() == "1":
            allow = f"sudo sysctl kernel.{APPARMOR_SETTING.name}=0"
            return f"{problem}. AppArmor forbids user namespaces here; `{allow}` allows them"
        return problem
