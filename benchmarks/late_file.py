"""What a late file costs in a large hour, for `events` and every built-in table."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import cx_pipeline as cx
from benchmarks.archives import write_archive
from benchmarks.contenders import HOUR
from benchmarks.interfaces import seconds_of
from benchmarks.timing import print_table
from benchmarks.variations import files_of
from cx_pipeline.settings.model import Settings

_ROWS, _LATE_ROWS, _LATE_FILES = 6_000_000, 1000, 12


def build(settings: Settings) -> Mapping[str, float]:
    results = {}
    whole = seconds_of(lambda: results.update(cx.build_hour(settings, HOUR)))
    return {f"`{name}`": result.seconds for name, result in results.items()} | {"All, with commits": whole}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        source = write_archive(Path(name, "source"), "k8s", _ROWS)
        settings = cx.load_settings(source=source, lake=Path(name, "lake"))
        full, late = build(settings), defaultdict(list)
        for n in range(_LATE_FILES):
            [file] = files_of(write_archive(Path(name, str(n)), "k8s", _LATE_ROWS, seed=n + 2))
            file.rename(files_of(source)[0].with_name(f"late-{n}.parquet"))
            for table, seconds in build(settings).items():
                late[table].append(seconds)
    print_table(
        ["Seconds, warm", f"{_ROWS:,} events", f"{_LATE_ROWS:,} more, median", f"Slowest of {_LATE_FILES}"],
        (
            [table, f"{full[table]:.2f}", f"{statistics.median(late[table]):.3f}", f"{max(late[table]):.3f}"]
            for table in full
        ),
    )


if __name__ == "__main__":
    main()
