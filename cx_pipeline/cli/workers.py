"""Runs Dagster jobs for many periods, in processes that each start once."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cx_pipeline.cli.output import NoticeHandler
from cx_pipeline.collector import quick_process
from cx_pipeline.hours import Period
from cx_pipeline.logs import logging_to
from cx_pipeline.pipeline.backlog import RunOutcome
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from multiprocessing.synchronize import Lock

    from cx_pipeline.defs.executing import Executor

LOCAL_DAGSTER_HOME = Path(".dagster")

_executors: list["Executor"] = []
"""In a worker process, its one executor."""
_process_stack = ExitStack()


def dagster_home() -> Path | None:
    """Where runs are recorded for the UI: `DAGSTER_HOME`, else `.dagster` if `make ui` or the demo has made it."""
    home = Path(os.environ.get("DAGSTER_HOME") or LOCAL_DAGSTER_HOME).expanduser()
    return home.absolute() if home.is_dir() else None


class Workers(ExitStack):
    def __init__(self, settings: Settings, processes: int, force: bool, verbose: bool) -> None:
        super().__init__()
        arguments = settings, dagster_home(), force
        self._pool = None
        if processes == 1:
            self.enter_context(logging_to(NoticeHandler(verbose)))
            self._executor = self.enter_context(closing(_new_executor(*arguments)))
            return
        # Never fork: Polars and deltalake have threads.
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(processes, context, _start_worker, (context.Lock(), verbose, *arguments))
        self.callback(self._pool.shutdown, cancel_futures=True)

    def run(self, ranges: Sequence[Sequence[Period]]) -> Iterator[RunOutcome]:
        """One run for each range. Outcomes come as the runs end, and one that fails does not stop the others."""
        if self._pool is None:
            yield from chain.from_iterable(map(self._executor.run, ranges))
            return
        died = ["A worker process died, perhaps for lack of memory. Run again, with fewer --jobs."]
        try:
            futures = {self._pool.submit(_run_in_worker, periods): periods for periods in ranges}
        except BrokenExecutor:
            yield from (RunOutcome(period, errors=died) for periods in ranges for period in periods)
            return
        for future in as_completed(futures):
            if isinstance(future.exception(), BrokenExecutor):
                yield from (RunOutcome(period, errors=died) for period in futures[future])
            else:
                yield from future.result()


def _new_executor(settings: Settings, home: Path | None, force: bool) -> "Executor":
    from cx_pipeline.defs.executing import Executor

    return Executor(settings, home, force)


def _start_worker(lock: "Lock", verbose: bool, settings: Settings, home: Path | None, force: bool) -> None:
    quick_process()
    import cx_pipeline.defs.executing  # noqa: F401  (the slow part, so outside the lock)

    _process_stack.enter_context(logging_to(NoticeHandler(verbose)))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with lock:  # the first to open a Dagster home creates its tables
        _executors.append(_new_executor(settings, home, force))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)  # safe at any moment: an hour changes in one commit


def _run_in_worker(periods: Sequence[Period]) -> list[RunOutcome]:
    return _executors[0].run(periods)
