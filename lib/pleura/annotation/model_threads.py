"""The few threads that everything heavy runs in, and how they share the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import TypeVar

import torch

# More at once would only share the same cores, and each needs memory.
MOST_AT_ONCE = 2

Computed = TypeVar("Computed")


@cache
def _core_count() -> int:
    """Torch's own choice, from before any thread changed it."""
    return torch.get_num_threads()


def _take_cores(count: int) -> None:
    """For this thread, and for those that have yet to use torch."""
    # A thread's first call to torch takes the number that was set last, so that call must come first.
    torch.get_num_threads()
    torch.set_num_threads(count)


class ModelThreads:
    """Work that runs alone gets every core, and work that has company gets its share of them.

    Only one thread ever takes every core. OpenMP keeps helpers for each thread that has, and once they
    outnumber the cores it lets them sleep between operations, which makes two cores no faster than one.

    `lanes` is the number of tasks that keeps the cores busiest: much of a task runs on one core only.
    """

    def __init__(self) -> None:
        self.lanes = min(MOST_AT_ONCE, _core_count())
        # The same few threads every time, because each thread keeps the memory that it once needed.
        self._pool = ThreadPoolExecutor(MOST_AT_ONCE, "model")
        self._alone = ThreadPoolExecutor(1, "model-alone")
        self._alone.submit(_take_cores, _core_count()).result()
        self._pool.submit(_take_cores, _core_count() // self.lanes).result()
        self._unfinished, self._lock = 0, threading.Lock()

    def compute(self, work: Callable[[], Computed]) -> Computed:
        """Run it once it is its turn."""
        return self._submit([work])[0].result()

    def side_by_side(self, counts: Mapping[Iterator[Computed], int]) -> Iterator[Computed]:
        """Up to so many items of each iterator, as they are ready. Each item takes a turn of its own."""
        left = dict(counts)
        running = dict(zip(self._submit(partial(next, one, None) for one in left), left, strict=True))
        try:
            while running:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                iterator = running.pop(future)
                if (item := future.result()) is None:
                    continue
                left[iterator] -= 1
                if left[iterator]:
                    running[self._submit([partial(next, iterator, None)])[0]] = iterator
                yield item
        finally:
            wait(running)

    def _submit(self, tasks: Iterable[Callable[[], Computed]]) -> list[Future[Computed]]:
        # Under the lock, so that none starts before it knows of the others.
        with self._lock:
            futures = [self._pool.submit(self._run, task) for task in tasks]
            self._unfinished += len(futures)
        return futures

    def _run(self, task: Callable[[], Computed]) -> Computed:
        with self._lock:
            is_alone = self._unfinished == 1
        try:
            return self._alone.submit(task).result() if is_alone else task()
        finally:
            with self._lock:
                self._unfinished -= 1
