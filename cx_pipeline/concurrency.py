"""Threads for work that waits on storage or runs outside the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """Like `map`, on threads. Unlike `Executor.map`, it starts only `ahead` items more than it has threads."""
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads + ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_requests(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For calls that mostly wait on storage."""
    listed = list(items)
    return list(map(function, listed) if len(listed) < 2 else map_ahead(function, listed, REQUESTS_AT_ONCE))


def map_pulling(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, until: Callable[[], bool] = lambda: False
) -> list[Result]:
    """Like `map`, on threads that each take the next item when they are free, so only that many items are alive.

    After the first item, no more are taken once `until()` is true.
    """
    remaining, lock, stopped = iter(items), threading.Lock(), threading.Event()
    results: dict[int, Result] = {}
    taken = 0

    def work() -> None:
        nonlocal taken
        try:
            while True:
                with lock:
                    item = [] if stopped.is_set() or (taken and until()) else list(islice(remaining, 1))
                    index, taken = taken, taken + 1
                if not item:
                    return
                results[index] = function(item.pop())
        finally:
            stopped.set()

    with ThreadPoolExecutor(threads) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(threads)]:
                worker.result()
        finally:
            stopped.set()
    return [results[index] for index in sorted(results)]
