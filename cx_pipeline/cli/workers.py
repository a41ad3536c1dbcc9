"""Runs Dagster jobs for many periods, in processes that each start once."""

import fcntl
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, cast

from cx_pipeline.cli.output import NoticeHandler
from cx_pipeline.cli.signals import before_ending, halt_if_ending
from cx_pipeline.collector import quick_process
from cx_pipeline.hours import Hour, Period
from cx_pipeline.logs import logging_to
from cx_pipeline.pipeline.backlog import RunOutcome
from cx_pipeline.settings.loading import DEMO_FOLDER
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.defs.executing import Executor

LOCAL_DAGSTER_HOME = Path(".dagster")
DEMO_DAGSTER_HOME = Path(DEMO_FOLDER, "dagster")

_DIED = "A worker process died, perhaps for lack of memory. Run again, with fewer --jobs."


def dagster_home(settings: Settings) -> Path | None:
    """Where runs are recorded for the UI: `DAGSTER_HOME`, else the folder that `make ui` uses, if it exists.

    The demo has one of its own, or its hours would show as built in a real archive's lake.
    """
    usual = DEMO_DAGSTER_HOME if Path(settings.lake).parent == Path(DEMO_FOLDER).resolve() else LOCAL_DAGSTER_HOME
    home = Path(os.environ.get("DAGSTER_HOME") or usual).expanduser()
    return home.absolute() if home.is_dir() else None


class Workers(ExitStack):
    """Each process has a pipe of its own. The standard pool fails the work of all its processes when one dies."""

    def __init__(self, settings: Settings, processes: int, force: bool, verbose: bool) -> None:
        super().__init__()
        self._home, self._most = dagster_home(settings), processes
        self._began = datetime.now(UTC) - timedelta(seconds=1)  # SQLite keeps whole seconds
        self._arguments = verbose, settings, self._home, force
        self._processes: dict[Connection, BaseProcess] = {}
        self._executor = None
        if processes == 1:
            self.enter_context(logging_to(NoticeHandler(verbose)))
            self._executor = self.enter_context(closing(_new_executor(settings, self._home, force)))
        self.callback(self._kill_all)
        self.enter_context(before_ending(self._abandon))

    def run(self, ranges: Sequence[Sequence[Period]]) -> Iterator[RunOutcome]:
        """One run for each range. Outcomes come as the runs end, and one that fails does not stop the others."""
        if self._executor is None:
            yield from self._run_in_processes(deque(ranges))
            return
        for periods in ranges:
            outcomes = self._executor.run(periods)
            halt_if_ending()
            yield from outcomes

    def run_in_parts(self, hours: Sequence[Hour], workers: int | None) -> Iterator[RunOutcome]:
        """One large hour after the other."""
        for hour in hours:
            with closing(_new_executor(*self._arguments[1:])) as executor:
                outcomes = executor.run_in_parts(hour, workers)
            halt_if_ending()
            yield from outcomes

    def _run_in_processes(self, waiting: deque[Sequence[Period]]) -> Iterator[RunOutcome]:
        busy: dict[Connection, Sequence[Period]] = {}
        while waiting or busy:
            while waiting and len(busy) < self._most:
                idle = (pipe for pipe, process in self._processes.items() if pipe not in busy and process.is_alive())
                pipe = next(idle, None) or self._start_process()
                busy[pipe] = waiting.popleft()
                with suppress(OSError):  # it has just died, which reading will show
                    pipe.send(busy[pipe])
            for pipe in cast(list[Connection], wait(list(busy))):
                periods = busy.pop(pipe)
                try:
                    outcomes = pipe.recv()
                except (EOFError, OSError):
                    halt_if_ending()
                    self._processes[pipe].join()
                    self._fail_runs([self._processes[pipe].pid], _DIED)
                    outcomes = [RunOutcome(period, errors=[_DIED]) for period in periods]
                yield from outcomes

    def _start_process(self) -> Connection:
        context = multiprocessing.get_context("spawn")  # never fork: Polars and deltalake have threads
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_work, args=(theirs, *self._arguments))
            process.start()
        self._processes[ours] = process
        return ours

    def _kill_all(self) -> None:
        """Safe at any moment: an hour changes in one commit."""
        for process in list(self._processes.values()):
            process.kill()
            process.join()

    def _abandon(self) -> None:
        self._kill_all()
        for step in multiprocessing.active_children():  # of a large hour
            step.kill()
        self._fail_runs([os.getpid(), *(one.pid for one in self._processes.values())], "The command was interrupted.")

    def _fail_runs(self, processes: Collection[int | None], reason: str) -> None:
        if self._home:
            from cx_pipeline.defs.abandoned import fail_runs_of

            fail_runs_of(self._home, processes, self._began, reason)


def _new_executor(settings: Settings, home: Path | None, force: bool) -> "Executor":
    from cx_pipeline.defs.executing import Executor

    with ExitStack() as stack:
        if home:  # the first process to open a Dagster home creates its tables
            stack.callback(os.close, descriptor := os.open(home, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return Executor(settings, home, force)


def _work(pipe: Connection, verbose: bool, settings: Settings, home: Path | None, force: bool) -> None:
    """Runs until the parent kills it, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too
    threading.Thread(target=_end_with_parent, daemon=True).start()
    quick_process()
    executor = _new_executor(settings, home, force)
    with logging_to(NoticeHandler(verbose)), suppress(EOFError):
        while True:
            pipe.send(executor.run(pipe.recv()))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
