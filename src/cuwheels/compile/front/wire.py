"""Messages between a stand-in and the server: a JSON line, then the files that it lists."""

import json
import socket
from typing import Any

Files = dict[str, bytes]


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
