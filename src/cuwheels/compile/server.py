"""Answering the stand-ins from outside the sandbox: the cache, then the scheduler."""

import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuwheels.compile.front.wire import Connection
from cuwheels.compile.peaks import GIB, Peaks
from cuwheels.compile.scheduler import Claim, Scheduler
from cuwheels.compile.step_cache import StepCache, step_key
from cuwheels.compile.tally import Run, Tally


@dataclass
class StepServer:
    scheduler: Scheduler
    peaks: Peaks
    cache: StepCache | None
    tool_digests: dict[str, str]
    tally: Tally = field(default_factory=Tally)

    @contextmanager
    def listening(self, path: Path) -> Iterator[None]:
        answer = self._answer

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(ConnectionError):  # the build was stopped
                    answer(Connection(self.request))

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 1024

        with Server(str(path), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    def _answer(self, front: Connection) -> None:
        request = front.receive()
        if request["kind"] == "skipped":
            self.tally.skipped.append(request["steps"])
            return
        label = request["tool"], request["source"], request["target"]
        key = None
        if request["identity"]:
            key = step_key(self.tool_digests[request["tool"]], request["identity"])
        if key and self.cache and (files := self.cache.get(key)):
            self.tally.runs.append(Run(*label, cached=True))
            front.send("cached", files)
            return
        result = self._run(front, label)
        if key and self.cache and result["files"]:
            self.cache.put(key, result["files"])
        text = ""
        if result["killed"]:
            text = (
                f"cuwheels: error: out of memory: {label[0]} on {label[1]} was killed at "
                f"{result['peak_memory'] / GIB:.1f} GiB with nothing else running\n"
            )
        front.send("done", text=text)

    def _run(self, front: Connection, label: tuple[str, str, str]) -> dict[str, Any]:
        """Run until the tool ends by itself, or is killed although it had the machine alone."""
        claim, retries = Claim(self.peaks.expected(*label)), 0
        while True:
            self.scheduler.acquire(claim)
            started = time.monotonic()
            try:
                front.send("run")
                while (result := front.receive())["kind"] == "memory":
                    allowed = self.scheduler.may_continue(claim, result["used"])
                    front.send("continue" if allowed else "yield")
            finally:
                self.scheduler.release(claim)
            self.peaks.learn(*label, result["peak_memory"])
            if not result["killed"] or claim.crowd == 0:
                break
            claim = Claim(max(claim.expected, 2 * result["peak_memory"]), claim.crowd // 2)
            retries += 1
        if result["succeeded"]:
            seconds = time.monotonic() - started
            self.tally.runs.append(
                Run(*label, False, seconds, result["cpu_seconds"], result["peak_memory"], retries)
            )
        return result
