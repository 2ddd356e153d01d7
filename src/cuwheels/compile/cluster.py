"""Sending steps to Dask distributed. A step that the cluster cannot finish is handed back."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cuwheels.compile.worker import Answer, Task, run_task
from cuwheels.errors import needs_extra
from cuwheels.spec.lock import Lock

RESOURCE = "memory"
TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.5


class Cluster:
    def __init__(self, client: Any, toolchain: Lock, note: Callable[[str], None]) -> None:
        self.toolchain = toolchain
        self.threads = 0
        self._client, self._note = client, note
        self._noted: set[str] = set()
        self._largest, self._heard = 0, 0.0

    @property
    def largest(self) -> int:
        """The memory of the largest worker: 0 with no worker, or no word from the scheduler."""
        return self._largest if time.monotonic() - self._heard < TIMEOUT_SECONDS else 0

    def look(self) -> None:
        with suppress(Exception):  # a silent scheduler shows in `largest`
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            usable = [worker for worker in workers if worker["resources"].get(RESOURCE)]
            self.threads = sum(worker["nthreads"] for worker in usable)
            self._largest = int(max((w["resources"][RESOURCE] for w in usable), default=0))
            self._heard = time.monotonic()

    def run(self, task: Task, memory: int) -> Answer | None:
        """A step that is killed is tried with twice the memory, up to a whole worker's."""
        while largest := self.largest:
            memory = min(memory, largest)
            try:
                answer = self._wait_for(task, memory)
            except Exception as error:  # whatever went wrong there, the step can run here
                self.complain(f"a step failed there and runs here: {error!r:.200}")
                return None
            if answer and not (answer.killed and memory < largest):
                return answer
            memory *= 2 if answer else 1
        self.complain("it has no worker now, so steps run here")
        return None

    def complain(self, problem: str) -> None:
        if (kind := problem.partition(":")[0]) not in self._noted:
            self._noted.add(kind)
            self._note(f"warning: the cluster: {problem}.")

    def _wait_for(self, task: Task, memory: int) -> Answer | None:
        """None once no worker is large enough. Dask itself moves the step of a lost worker."""
        name = f"{task.tool}-{secrets.token_hex(8)}"
        future = self._client.submit(run_task, task, key=name, resources={RESOURCE: memory})
        try:
            while not future.done():
                if self.largest < memory:
                    return None
                time.sleep(0.05)
            # A result that was lost with its worker is made again, so this may take a while.
            while self.largest >= memory:
                with suppress(TimeoutError):
                    answer: Answer = future.result(timeout=TIMEOUT_SECONDS)
                    return answer
            return None
        finally:
            future.release()


@contextmanager
def connect(address: str, toolchain: Lock, note: Callable[[str], None]) -> Iterator[Cluster | None]:
    with needs_extra("cluster", "--cluster"):
        from distributed import Client
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        note(f"warning: the cluster cannot be reached, so steps run here: {error}")
        client = None
    if client is None:
        yield None
        return
    cluster, done = Cluster(client, toolchain, note), threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            cluster.look()

    cluster.look()
    note(f'Cluster: {cluster.threads} threads on workers that have --resources "{RESOURCE}=BYTES".')
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cluster
    finally:
        done.set()
        with suppress(Exception):
            client.close(timeout=TIMEOUT_SECONDS)
