"""Running work in threads where it allows that, with results in order and one way to stop it.

Only the main thread gets signals. So it does all that can block for long, such as a download, and
the other threads get work that spends its time in jobs, which `stop_jobs_on` can end.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from cuwheels.errors import CuwheelsError, Stopped
from cuwheels.runners.runner import stop_jobs_on

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_in_order(
    items: Sequence[Item],
    may_join: Callable[[Item, list[Item], int], bool],
    run_alone: Callable[[Item], Result],
    prepare: Callable[[Item], Callable[[], Result]],
    report: Callable[[Result], None],
) -> None:
    """Report each item's result in turn. Any exception stops what is running, and waits for it.

    `may_join` is given an item, the unfinished ones before it, and how many are running. An item
    that may join others is prepared here, and what `prepare` returns is called in a thread.
    """
    started: dict[int, Future[Result]] = {}
    stop = threading.Event()
    # A job dies with the thread that started it, and a pool's threads outlive their jobs.
    pool = ThreadPoolExecutor(len(items) or 1, initializer=stop_jobs_on, initargs=(stop,))

    def result_of(turn: int) -> Result:
        while True:
            running = [index for index, future in started.items() if not future.done()]
            if turn in started and turn not in running:
                return started.pop(turn).result()
            unfinished = [i for i in range(turn, len(items)) if i in running or i not in started]
            ready = [
                index
                for place, index in enumerate(unfinished)
                if index not in started
                and may_join(items[index], [items[i] for i in unfinished[:place]], len(running))
            ]
            if not running and (turn not in ready or len(ready) == 1):
                return run_alone(items[turn])
            if ready:
                started[ready[0]] = pool.submit(prepare(items[ready[0]]))
            else:  # with a timeout, since a signal that another thread catches wakes nobody
                wait([started[index] for index in running], 1, FIRST_COMPLETED)

    try:
        for turn in range(len(items)):
            report(result_of(turn))
    except (KeyboardInterrupt, Stopped):
        finished = [started[index] for index in sorted(started) if started[index].done()]
        stop.set()
        for future in finished:  # their turn would never come
            with suppress(CuwheelsError):
                report(future.result())
        raise
    finally:
        stop.set()
        pool.shutdown()
