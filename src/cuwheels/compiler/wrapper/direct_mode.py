"""Reusing a whole compiler call without running even its preprocessor.

A call's result is stored with a manifest: every path that its preprocessor read or looked for,
and the files of its tools. If all are as they were, so is the result. If not, the call runs, and
its steps still come from the cache.
"""

import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import trace
from .protocol import MANIFEST, WrapperConfig
from .steps import tell
from .watch import ToolResult

FORMAT = 1
# A file that is younger than this when the call starts may change again with the same times.
SETTLING_NANOSECONDS = 10**9
# They differ between shells and runs, and no compiler reads them. All others are in the key.
_PASSING_VARIABLES = re.compile(
    r"_|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|LD_PRELOAD|MFLAGS|MAKE\w*|MAX_JOBS"
    r"|CMAKE_BUILD_PARALLEL_LEVEL|TORCH_CUDA_ARCH_LIST|CUDAARCHS|CUDA_VISIBLE_DEVICES"
    r"|(CUWHEELS|TERM|TMUX|SSH|XDG|DBUS|VSCODE|SLURM)\w*"
)
State = list[int] | str | None


@dataclass(frozen=True)
class WholeCall:
    command: list[str]
    source: str
    outputs: list[str]
    """The object, and then any list of its dependencies."""
    steps: frozenset[str]
    """Its trace must show all of these. A tool that is linked statically would not be seen."""

    @property
    def identity(self) -> dict[str, object]:
        variables = {k: v for k, v in os.environ.items() if not _PASSING_VARIABLES.fullmatch(k)}
        return {
            "format": FORMAT,
            "command": self.command,
            "folder": str(Path.cwd()),
            "environment": variables,
        }


def recall_or_run(
    call: WholeCall, run: Callable[[], ToolResult], config: WrapperConfig
) -> ToolResult:
    identity = call.identity
    stored = tell(config, "recall", identity=identity)["files"]
    if stored and _is_current(json.loads(stored[MANIFEST])):
        for number, output in enumerate(map(Path, call.outputs)):
            output.unlink(missing_ok=True)
            output.write_bytes(stored[str(number)])
        tell(config, "reused", source=Path(call.source).name)
        return ToolResult(0, stored["stdout"], stored["stderr"])
    with tempfile.NamedTemporaryFile() as file:
        settled = os.fstat(file.fileno()).st_ctime_ns - SETTLING_NANOSECONDS
        os.environ[trace.TRACE_VARIABLE] = file.name
        outcome = run()
        entries = trace.read_trace(Path(file.name))
    if outcome.code == 0:
        with suppress(OSError):  # a file went away
            _remember(call, identity, _manifest(call, entries, settled), outcome, config)
    return outcome


def _remember(
    call: WholeCall, identity: object, manifest: object, outcome: ToolResult, config: WrapperConfig
) -> None:
    if manifest:
        files = {str(number): Path(name).read_bytes() for number, name in enumerate(call.outputs)}
        files |= {"stdout": outcome.stdout, "stderr": outcome.stderr}
        files[MANIFEST] = json.dumps(manifest).encode()
        tell(config, "remember", files, identity=identity)


def _manifest(call: WholeCall, entries: dict[str, set[str]], settled: int) -> object:
    """Each path with its state, and a source with its digest too. None if that is not enough."""
    programs = entries[trace.OTHER_PROGRAM]
    is_whole = call.source in entries[trace.FOUND] and call.steps <= entries[trace.STEP]
    if entries[trace.UNTRACEABLE] or not is_whole or not all(map(_is_shell, programs)):
        return None
    scratch = (f"{call.outputs[0]}.", f"{tempfile.gettempdir()}/tmpxft_")  # nvcc's own
    found, missing = (
        {
            path
            for path in entries[kind]
            if path not in call.outputs and not path.startswith(scratch)
        }
        for kind in (trace.FOUND, trace.MISSING)
    )
    tools = entries[trace.TOOL_FILE] | programs
    tools |= {f"{place}/{Path(tool).name}" for tool in tools for place in os.get_exec_path()}
    sources = found - tools
    manifest = {}
    for path in found | missing | tools:
        state = _state(path)
        digest = _digest(path) if path in sources and isinstance(state, list) else None
        is_settled = not isinstance(state, list) or state[-1] < settled
        has_come_or_gone = path in (missing if state else found)
        if state == "special" or not is_settled or has_come_or_gone or _state(path) != state:
            return None
        manifest[path] = state, digest
    return manifest


def _is_current(manifest: dict[str, tuple[State, str | None]]) -> bool:
    for path, (state, digest) in manifest.items():
        now = _state(path)
        if now != state and not (digest and isinstance(now, list) and _digest(path) == digest):
            return False
    return True


def _is_shell(program: str) -> bool:
    """nvcc starts its tools through the shell, and a script may stand before any of them."""
    with Path(program).open("rb") as file:
        return program == "/bin/sh" or file.read(2) == b"#!"


def _state(path: str) -> State:
    """A value that changes whenever what is at the path may have."""
    if not os.access(path, os.F_OK):  # most are missing, and an exception would take longer
        return None
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISREG(status.st_mode):
        return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return "directory" if stat.S_ISDIR(status.st_mode) else "special"


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
