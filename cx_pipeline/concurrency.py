"""Threads for work that waits on storage or runs outside the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on threads. Each takes the next item only when it is free, so no more items than threads are alive.

    The threads run at most twice their number of results ahead of the caller.
    """
    remaining, lock = iter(items), threading.Lock()
    results: deque[Future[Result]] = deque()

    def take_one() -> bool:
        result: Future[Result] = Future()
        try:
            with lock:
                taken = list(islice(remaining, 1))
                if taken:
                    results.append(result)
        except BaseException as error:
            result.set_exception(error)
            results.append(result)
            return True
        if not taken:
            return False
        try:
            result.set_result(function(taken.pop()))
        except BaseException as error:
            result.set_exception(error)
        return True

    pool = ThreadPoolExecutor(threads)
    try:
        turns = deque(pool.submit(take_one) for _ in range(2 * threads))
        while turns:
            if turns.popleft().result():
                turns.append(pool.submit(take_one))
                yield results.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_requests(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For calls that mostly wait on storage."""
    listed = list(items)
    if len(listed) < 2:
        return list(map(function, listed))
    return list(map_ahead(function, listed, min(len(listed), REQUESTS_AT_ONCE)))


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Makes unrelated requests side by side."""
    return map_requests(lambda call: call(), calls)
