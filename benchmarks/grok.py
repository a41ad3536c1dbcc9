"""Access lines a second, against pygrok, and the cost of patterns that backtrack badly: `python -m benchmarks.grok`."""

import random
import time
from collections.abc import Callable
from functools import partial

import polars as pl
import pygrok

from benchmarks.timing import print_table
from cx_pipeline.grok import Grok

LINES = 200_000
BAD_LINES = 10_000
ROUNDS = 3
PATTERN = "%{COMBINEDAPACHELOG} %{QS:forwarded_for}"
AGENTS = ("kube-probe/1.31", "curl/8.4.0", "Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0")


def access_lines(count: int) -> list[str]:
    choose = random.Random(1)
    return [
        f"10.{choose.randrange(256)}.{choose.randrange(256)}.{choose.randrange(256)} - - "
        f"[28/Mar/2026:08:{choose.randrange(60):02}:{choose.randrange(60):02} +0000] "
        f'"{choose.choice(["GET", "POST"])} /orders/{choose.randrange(10_000)} HTTP/1.1" '
        f'{choose.choice([200, 301, 404, 500])} {choose.randrange(40_000)} "-" "{choose.choice(AGENTS)}" "-"'
        for _ in range(count)
    ]


def timed(work: Callable[[], object], rounds: int = ROUNDS) -> tuple[float, float]:
    """Wall and CPU seconds of the quickest round."""
    timings = []
    for _ in range(rounds):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        timings.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(timings)


def compare_with_pygrok() -> None:
    lines = access_lines(LINES)
    column, theirs, ours = pl.Series(lines), pygrok.Grok(PATTERN), Grok(PATTERN)
    if ours.parse(column.head(1000)).to_dicts() != list(map(theirs.match, lines[:1000])):
        raise SystemExit("The two disagree on the captures, so their speeds cannot be compared.")
    timings = {
        "pygrok": timed(lambda: list(map(theirs.match, lines))),
        "`Grok.match`": timed(lambda: list(map(ours.match, lines))),
        "`Grok.parse`": timed(lambda: Grok(PATTERN).parse(column)),
        "`Grok.parse`, typed `NGINXACCESS`": timed(lambda: Grok("%{NGINXACCESS}").parse(column)),
    }
    their_wall, their_cpu = timings["pygrok"]
    print_table(
        [f"{LINES:,} access lines", "Lines a second", "Against pygrok", "Against pygrok, by CPU time"],
        [
            (name, f"{LINES / wall:,.0f}", f"{their_wall / wall:.1f}x", f"{their_cpu / cpu:.1f}x")
            for name, (wall, cpu) in timings.items()
        ],
    )


def time_bad_patterns() -> None:
    lines = pl.Series(["a" * 60 + "!"] * BAD_LINES)
    patterns = {"Decided by Polars": "^(a|a)+$", "With a back-reference: timed out": r"^(a|a)+\1$"}
    seconds = {name: timed(partial(Grok(pattern).parse, lines), rounds=1)[0] for name, pattern in patterns.items()}
    print_table(
        [f"{BAD_LINES:,} lines that make a pattern backtrack", "Seconds"],
        [(name, f"{wall:.3f}") for name, wall in seconds.items()],
    )


if __name__ == "__main__":
    compare_with_pygrok()
    time_bad_patterns()
