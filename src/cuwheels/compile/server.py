"""Answering the stand-ins from outside the sandbox: the cache, a cluster, then the scheduler."""

import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuwheels.compile.cluster import Cluster
from cuwheels.compile.front.wire import Connection, Files
from cuwheels.compile.peaks import Peaks
from cuwheels.compile.scheduler import Claim, Scheduler
from cuwheels.compile.step_cache import StepCache, pack_entry, step_key, unpack_entry
from cuwheels.compile.tally import DEVICE_TOOLS, Run, Tally
from cuwheels.compile.worker import Task
from cuwheels.errors import BuildFailed
from cuwheels.limits import GIB

Label = tuple[str, str, str]  # the tool, the source file and the target


@dataclass
class StepServer:
    scheduler: Scheduler
    peaks: Peaks
    caches: dict[str, StepCache]
    """By kind; empty if nothing is to be cached."""
    tool_digests: dict[str, str]
    cluster: Cluster | None = None
    tally: Tally = field(default_factory=Tally)
    failure: OSError | None = None
    """Of the cache's disk. The stand-in only sees us hang up, and so fails the build."""

    @contextmanager
    def listening(self, path: Path) -> Iterator[None]:
        owner = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                try:
                    owner._answer(Connection(self.request))
                except ConnectionError:
                    pass  # the build was stopped
                except OSError as error:
                    owner.failure = error

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 1024

        with Server(str(path), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield
            except BuildFailed:
                if self.failure:
                    raise self.failure from None
                raise
            finally:
                server.shutdown()
                self.peaks.save()

    def _answer(self, front: Connection) -> None:
        request = front.receive()
        if request["kind"] == "request":
            self._serve(front, request)
            return
        if request["kind"] == "processor":
            self.tally.processors.setdefault(request["option"], request["source"])
        else:
            files = self.tally.compiled if request["kind"] == "compiled" else self.tally.left_out
            files.append(request["source"])
        front.send("noted")

    def _serve(self, front: Connection, request: dict[str, Any]) -> None:
        label, identity = (
            (request["tool"], request["source"], request["target"]),
            request["identity"],
        )
        key = identity and step_key(self.tool_digests[request["tool"]], identity)
        is_device = request["tool"] in DEVICE_TOOLS
        cache = self.caches.get("steps" if is_device else "objects")
        if key and cache and (files := cache.get(key)):
            self.tally.add(Run(*label, cached=True))
            front.send("cached", files)
            return
        if key and is_device and (files := self._run_on_cluster(front, label, key, identity)):
            if cache:
                cache.put(key, files)
            front.send("cached", files)
            return
        result = self._run(front, label)
        if key and cache and result["files"]:
            cache.put(key, result["files"])
        text = ""
        if result["killed"]:
            text = (
                f"cuwheels: error: out of memory: {label[0]} on {label[1]} was killed at "
                f"{result['peak_memory'] / GIB:.1f} GiB with nothing else running\n"
            )
        front.send("done", text=text)

    def _run_on_cluster(
        self, front: Connection, label: Label, key: str, identity: dict[str, Any]
    ) -> Files | None:
        """A step that fails there runs here, where its error can show the source."""
        if not self.cluster or identity["folder"]:  # line information needs the working folder
            return None
        front.send("inputs")
        sent, asked = front.receive(), self._clock()
        inputs = pack_entry(key, sent.pop("files"))
        task = Task(self.cluster.toolchain, label[0], key, identity, sent["names"], inputs)
        answer = self.cluster.run(task, self.peaks.expected(*label))
        files = unpack_entry(key, answer.entry) if answer and answer.entry else None
        if answer and files:
            self.peaks.learn(*label, answer.peak_memory)
            started = max(asked, self._clock() - answer.seconds)
            cost = answer.seconds, answer.cpu_seconds, answer.peak_memory
            self.tally.add(Run(*label, False, *cost, 0, started, started - asked, True))
        return files

    def _run(self, front: Connection, label: Label) -> dict[str, Any]:
        """Run until the tool ends by itself, or is killed although it had the machine alone."""
        claim, retries, asked = Claim(self.peaks.expected(*label)), 0, self._clock()
        while True:
            self.scheduler.acquire(claim)
            started = self._clock()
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
            cost = self._clock() - started, result["cpu_seconds"], result["peak_memory"]
            self.tally.add(Run(*label, False, *cost, retries, started, started - asked))
        return result

    def _clock(self) -> float:
        return time.monotonic() - self.tally.began
