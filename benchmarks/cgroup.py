"""Running under a real memory limit."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from cuwheels.machine import CGROUP_ROOT, OWN_CGROUPS, usable_memory


@contextmanager
def memory_limit(size):
    """Move into a new cgroup below our own, unless a limit is in force already."""
    if usable_memory() <= size:
        yield
        return
    lines = OWN_CGROUPS.read_text().splitlines()
    names = [line.partition(":memory:/")[2] for line in lines if ":memory:" in line]
    current = CGROUP_ROOT / "memory" / "".join(names[:1])
    if not names or not os.access(current, os.W_OK):
        options = f"-p MemoryMax={size} -p MemorySwapMax=0 -p OOMPolicy=continue"
        sys.exit(f"Start this under `systemd-run --user --scope {options}`.")
    group = Path(tempfile.mkdtemp(prefix="cuwheels-", dir=current))
    (group / "memory.limit_in_bytes").write_text(str(size))
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (current / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()
