"""What a wrapper is told about its build, and how it talks to the server.

A message is a line of JSON, and then the files that it lists.
"""

import json
import os
import socket
from dataclasses import dataclass, field
from typing import Any

Files = dict[str, bytes]
FORK_SERVER_VARIABLE = "CUWHEELS_FORK_SERVER"
# Among the files of a whole call's result. It names this machine's paths, so it is never shared.
MANIFEST = "manifest"


@dataclass(frozen=True)
class WrapperConfig:
    """The build's settings. All paths are as the build sees them."""

    socket: str
    use_cache: bool
    libdevice_dir: str = ""
    nvcc_flags: list[str] = field(default_factory=list)
    seeded: bool = False
    host_flags: list[str] = field(default_factory=list)
    line_info: bool = False
    fixed_dirs: dict[str, str] = field(default_factory=dict)
    """Directories whose name holds the Python version, and a link to each that does not."""
    gencode: list[str] | None = None
    """If given, these replace the package's own `-gencode` flags."""
    baseline_marches: list[str] = field(default_factory=list)
    private_libstdcxx: bool = True
    ptx_from: dict[str, str] = field(default_factory=dict)
    """For a target such as "120", the one whose PTX it is assembled from."""
    own_ptx: list[str] = field(default_factory=list)
    """Globs of the file names that `ptx_from` does not apply to."""
    library_dirs: list[str] = field(default_factory=list)
    """Every link searches these last."""
    moved_dirs: dict[str, str] = field(default_factory=dict)
    """In a cross build: directories for this machine, and the target's that replace them."""
    cxx_standard: int | None = None
    """The oldest that a call may ask for."""
    has_kernels: bool = True
    """False in a rehearsal, where nvcc stops after checking the device code."""
    is_partial: bool = False
    """Ask the server about each file. One that it leaves out becomes an empty object."""
    code_for_gpus: dict[str, list[str]] = field(default_factory=dict)
    """For each planned GPU, oldest first, all code that runs on it, as in "86": ["sm_80", ...].
    A file that reaches one of them only as PTX is assembled for it."""
    precompiled_headers: list[list[str]] = field(default_factory=list)
    precompiled_dir: str = ""
    tool_digest: str | None = None
    """For one call of a user's own tool. The server knows those of a stack's tools."""
    tool_environment: dict[str, str] = field(default_factory=dict)
    """The variables by which that tool finds its parts."""


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._reader = connected.makefile("rb")

    def send(self, kind: str, files: Files | None = None, **fields: Any) -> None:
        sizes = {name: len(content) for name, content in (files or {}).items()}
        self.socket.sendall(json.dumps({"kind": kind, "sizes": sizes, **fields}).encode() + b"\n")
        # Even an empty write fails once the other side has read all and hung up.
        for content in filter(None, (files or {}).values()):
            self.socket.sendall(content)

    def receive(self) -> dict[str, Any]:
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("the other side has gone")
        message: dict[str, Any] = json.loads(line)
        sizes = message.pop("sizes")
        message["files"] = {name: self._reader.read(size) for name, size in sizes.items()}
        if any(len(message["files"][name]) != size for name, size in sizes.items()):
            raise ConnectionError("the other side has gone")
        return message


def new_name() -> str:
    return f"cuwheels-{os.urandom(16).hex()}"


def listen(name: str) -> socket.socket:
    """An abstract name leaves no file behind, and is not bound by the length of a path."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen(socket.SOMAXCONN)
    return listener
