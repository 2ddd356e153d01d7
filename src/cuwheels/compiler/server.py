"""The server behind the wrappers. It runs outside the sandbox, with the cache and the scheduler."""

import json
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheels.compiler.costs import Cost, Costs, Label
from cuwheels.compiler.scheduler import HEADROOM, Claim, Scheduler, rank_of
from cuwheels.compiler.step_cache import StepCache, owned_key, pack_entry, step_key, unpack_entry
from cuwheels.compiler.tool_identity import Tool, ToolIdentifier
from cuwheels.compiler.wrapper.protocol import Connection, Files
from cuwheels.errors import BuildFailed
from cuwheels.model.report import DEVICE_TOOLS, StepRun
from cuwheels.util import GIB

if TYPE_CHECKING:  # it is slow to import, and `run` does not need it
    from cuwheels.compiler.cluster import Cluster

JOURNAL_FORMAT = 1
MOST_CONNECTIONS = 2**16
RecordRun = Callable[[StepRun], None]


@dataclass(frozen=True)
class SourceFile:
    """A file of the package that the build is about to compile."""

    source: str
    output: str
    is_cuda: bool
    targets: list[str]


@dataclass
class StepStats:
    """What a build's steps cost. Server threads only append, which needs no lock."""

    runs: list[StepRun] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """What became of each file, in a shard or a rehearsal."""
    reused: list[str] = field(default_factory=list)
    """The files whose whole call came from the cache."""
    processors: dict[str, str] = field(default_factory=dict)
    """Each -march above the baseline, with a file that was compiled with it."""
    began: float = field(default_factory=time.monotonic)
    journal: Path | None = None
    """Gets a line for each run as it ends, since a build that is stopped leaves no report."""

    def add(self, run: StepRun) -> None:
        self.runs.append(run)
        if self.journal:
            with suppress(OSError), self.journal.open("a") as file:
                file.write(json.dumps({"format": JOURNAL_FORMAT, **asdict(run)}) + "\n")

    @property
    def steps_run(self) -> int:
        return sum(run.tool in DEVICE_TOOLS and not run.cached for run in self.runs)

    @property
    def steps_cached(self) -> int:
        return sum(run.tool in DEVICE_TOOLS and run.cached for run in self.runs)

    @property
    def host_files(self) -> int:
        return sum(run.tool == "host" for run in self.runs)

    def seconds_left(self, total: int, cores: int, expected_seconds: float | None) -> float | None:
        """Estimate the time left, assuming that no further step is cached."""
        if self.steps_cached and not self.steps_run:  # that would promise hours for a relink
            return None
        measured = sum(run.seconds for run in self.runs)
        count = self.steps_run
        if expected_seconds:
            weight = min(total, 8)
            measured += weight * expected_seconds / total
            count += weight
        remaining = max(0, total - self.steps_run - self.steps_cached)
        return remaining * measured / count / cores if count else None


@dataclass
class StepServer:
    scheduler: Scheduler
    costs: Costs
    caches: dict[str, StepCache]
    """By kind; empty if nothing is to be cached."""
    tool_digests: dict[str, str]
    cluster: "Cluster | None" = None
    should_compile: Callable[[SourceFile], bool] | None = None
    """If given, it says which files are compiled."""
    identifier: ToolIdentifier | None = None
    """For tools that are the user's own, and so not in `tool_digests`."""
    stats: StepStats = field(default_factory=StepStats)
    failure: OSError | None = None
    """An error of the cache's disk. The wrapper only sees us hang up, and so fails the build."""
    _first_seen: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def listening(self, path: Path) -> Iterator[None]:
        owner = self
        _allow_many_connections()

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
                self.costs.save()

    def _answer(self, wrapper: Connection) -> None:
        request = wrapper.receive()
        stats = self.stats
        answer: dict[str, Any] = {}
        files = None
        match request["kind"]:
            case "request" | "lookup":
                self._serve(wrapper, request)
                return
            case "processor":
                stats.processors.setdefault(request["option"], request["source"])
            case "file":
                file = SourceFile(**request["file"])
                answer["is_taken"] = self.should_compile is None or self.should_compile(file)
                if not answer["is_taken"]:
                    stats.left_out.append(file.source)
            case "link":
                answer["lacks_files"] = bool(stats.left_out)
            case "compiled":
                stats.compiled.append(request["source"])
            case "failed":
                stats.failed.append(request["source"])
            case "identify" if self.identifier:
                tool = Tool(request["name"], request["program"], request["environment"])
                answer["digest"], answer["paths"] = self.identifier.identify(tool)
            case "recall" if self.identifier:
                found = self._whole_calls.find(step_key("call", request["identity"]))
                files = found.files if found else None
            case "remember" if self.identifier:
                self._whole_calls.put(step_key("call", request["identity"]), request["files"])
            case "reused":
                stats.reused.append(request["source"])
        wrapper.send("noted", files, **answer)

    @property
    def _whole_calls(self) -> StepCache:
        return replace(self.caches["objects"], remote=None)

    def _key(self, request: dict[str, Any]) -> str | None:
        if not request["identity"]:
            return None
        if self.identifier:
            return step_key(request["tool_digest"], request["identity"])
        return step_key(self.tool_digests[request["tool"]], request["identity"])

    def _serve(self, wrapper: Connection, request: dict[str, Any]) -> None:
        label = (request["tool"], Path(request["path"]).name, request["target"])
        identity = request["identity"]
        self._first_seen.setdefault(request["path"], self.scheduler.clock())
        key = self._key(request)
        is_device = request["tool"] in DEVICE_TOOLS
        cache = self.caches.get("steps" if is_device else "objects")
        found = cache.find(key) if key and cache else None
        if found:
            self.stats.add(StepRun(*label, cached=True, key=found.key, copy_key=found.copy_key))
            wrapper.send("cached", found.files)
            return
        if request["kind"] == "lookup":
            wrapper.send("missing")
            return
        # Leave configure probes out of the cost estimates.
        if request.get("is_compiler_test"):
            add = self.stats.add
        else:
            add = self._record

        def record(run: StepRun) -> None:
            add(replace(run, key=key and owned_key(key, cache.owner if cache else None)))

        files = None
        if key and is_device:
            files = self._on_cluster(wrapper, label, key, identity, record)
        if key and files:
            if cache:
                cache.put(key, files)
            wrapper.send("cached", files)
            return
        rank = rank_of(self.costs, label[1], self._first_seen[request["path"]])
        result = self._run(wrapper, label, rank, record)
        if key and cache and result["files"]:
            cache.put(key, result["files"])
        text = ""
        if result["killed"]:
            text = (
                f"cuwheels: error: out of memory: {label[0]} on {label[1]} was killed at "
                f"{result['peak_memory'] / GIB:.1f} GiB with nothing else running\n"
            )
        wrapper.send("done", text=text)

    def _on_cluster(
        self,
        wrapper: Connection,
        label: Label,
        key: str,
        identity: dict[str, Any],
        record: RecordRun,
    ) -> Files | None:
        """Try a step on the cluster. One that fails runs here, where its error shows the source."""
        if not self.cluster or identity["folder"]:  # line information needs the working directory
            return None
        wrapper.send("inputs")
        sent = wrapper.receive()
        asked = self._clock()
        inputs = pack_entry(key, sent.pop("files"))
        task = self.cluster.task(label[0], key, identity, sent["names"], inputs)
        answer = self.cluster.run(task, int(HEADROOM * self.costs.expected(*label).memory))
        files = None
        if answer and answer.entry:
            files = unpack_entry(key, answer.entry)
        if answer and files:
            started = max(asked, self._clock() - answer.seconds)
            run = StepRun(
                *label,
                seconds=answer.seconds,
                cpu_seconds=answer.cpu_seconds,
                peak_memory=answer.peak_memory,
                started=started,
                waited=started - asked,
                on_cluster=True,
            )
            record(run)
        return files

    def _run(
        self, wrapper: Connection, label: Label, rank: float, record: RecordRun
    ) -> dict[str, Any]:
        """Run a tool, and again if it is stopped or killed for memory while others run."""
        turn = threading.Semaphore(0)
        retries = 0
        asked = self._clock()
        claim = Claim(label, self.costs, turn.release, rank)
        while True:
            self.scheduler.submit(claim)
            turn.acquire()
            started = self._clock()
            try:
                wrapper.send("run")
                while (result := wrapper.receive())["kind"] == "memory":
                    allowed = self.scheduler.may_continue(claim, result["used"])
                    wrapper.send("continue" if allowed else "yield")
                if result["succeeded"]:  # first, so that the next run is admitted by it
                    run = replace(self._measured(claim, result), retries=retries)
                    record(replace(run, started=started, waited=started - asked))
            finally:
                self.scheduler.release(claim)
            if not result["killed"] or claim.neighbours == 0:
                break
            claim = claim.retry(result["peak_memory"])
            retries += 1
        return result

    def _measured(self, claim: Claim, result: dict[str, Any]) -> StepRun:
        now = self.scheduler.clock()
        cpu_seconds = result["cpu_seconds"]
        run = StepRun(
            *claim.label,
            seconds=now - claim.started,
            cpu_seconds=cpu_seconds,
            peak_memory=result["peak_memory"],
        )
        if claim.fell_at is None:
            return run
        later = cpu_seconds * (now - claim.fell_at) / run.seconds
        return replace(run, later_memory=claim.highest, later_cpu_seconds=later)

    def _record(self, run: StepRun) -> None:
        self.stats.add(run)
        self.costs.learn((run.tool, run.source, run.target), Cost.of(run))

    def _clock(self) -> float:
        return time.monotonic() - self.stats.began


def _allow_many_connections() -> None:
    """Each waiting wrapper holds one, and the usual limit of 1,024 is reached at 145 cores."""
    import resource  # not on every system that prints our help

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_CONNECTIONS)), hard))
