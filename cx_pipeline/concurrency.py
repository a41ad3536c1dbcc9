"""Threads for work that waits on storage or runs outside the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
