"""Times whole processes, and prints the figures."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

TIME_LIMIT_SECONDS = 240

# A child starts out with its parent's peak memory on record, so a small process stands between.
_STOPWATCH = f"""
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, timeout={TIME_LIMIT_SECONDS}).returncode
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float
    """Of the largest single process."""


class FailedError(Exception):
    """The command failed or ran out of time."""


def measure(command: Sequence[object], **options: Any) -> Measurement:
    done = subprocess.run(
        [sys.executable, "-c", _STOPWATCH, *map(str, command)], capture_output=True, text=True, **options
    )
    if done.returncode:
        raise FailedError((done.stderr.strip().splitlines() or ["killed"])[-1])
    seconds, peak = map(float, done.stdout.split())
    return Measurement(seconds, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
