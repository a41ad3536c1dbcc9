"""Ends a command at once on SIGTERM or Ctrl-C, and leaves nothing in the temporary folder.

Nothing is unwound: that would wait for every thread, and one may hang in a request. An hour changes in one commit, so
any moment is safe. Dagster and Polars put in signal handlers of their own, so a thread watches for the signals.
"""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from cx_pipeline.errors import StorageError
from cx_pipeline.storage.scratch import scratch_folder

_SIGNALS = signal.SIGINT, signal.SIGTERM
_LAST_STEPS_SECONDS = 4
_REMOVE_AND_EXIT = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True); sys.exit(int(sys.argv[2]))"

_ending = threading.Event()
_last_steps: list[Callable[[], object]] = []


@contextmanager
def ending_on_signals() -> Iterator[None]:
    with ExitStack() as stack:
        folder = ""
        with suppress(StorageError, FileNotFoundError):  # a command that needs a temporary folder will say so
            folder = stack.enter_context(_own_temporary_folder())
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        watcher = threading.Thread(target=_watch, args=(reader, folder), daemon=True)
        watcher.start()
        stack.callback(watcher.join)  # after a signal, this never returns
        stack.callback(os.close, writer)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        for number in _SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: threading.Event().wait()))
        yield


@contextmanager
def before_ending(step: Callable[[], object]) -> Iterator[None]:
    """If a signal comes within the block, `step` is called on another thread before the process ends."""
    _last_steps.append(step)
    try:
        yield
    finally:
        halt_if_ending()
        _last_steps.remove(step)


def halt_if_ending() -> None:
    """For after a library that takes the signal for itself and returns."""
    if _ending.is_set():
        threading.Event().wait()


@contextmanager
def _own_temporary_folder() -> Iterator[str]:
    """Libraries and worker processes use it too."""
    usual, variable = tempfile.tempdir, os.environ.get("TMPDIR")
    with scratch_folder() as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
        try:
            yield str(folder)
        finally:
            tempfile.tempdir = usual
            del os.environ["TMPDIR"]
            os.environ.update({"TMPDIR": variable} if variable else {})


def _watch(reader: int, folder: str) -> None:
    with os.fdopen(reader, "rb", buffering=0) as numbers:
        while received := numbers.read(1):
            if received[0] in _SIGNALS:
                _end(received[0], folder)


def _end(number: int, folder: str) -> None:
    _ending.set()
    steps = threading.Thread(target=lambda: [step() for step in _last_steps[:]], daemon=True)
    steps.start()
    steps.join(_LAST_STEPS_SECONDS)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # a second one must not stop the removal
    # A new program in this process stops every thread at once, so none writes to the folder while it is removed.
    os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", _REMOVE_AND_EXIT, folder, str(128 + number)])
