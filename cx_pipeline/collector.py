"""Keeps the garbage collector out of imports, parsing and exit, where it takes time and frees nothing."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects that stay, such as imports."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this moves them to the oldest generation, which is seldom walked
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def quick_process() -> None:
    """For our own processes only, never a user's: fewer collections, and none at exit."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin, and nothing here uses them
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
