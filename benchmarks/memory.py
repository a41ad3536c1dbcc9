"""Peak memory of `cx-pipeline run` on the inputs that are hardest on it, and at a tenth of their events."""

import os
import random
import shutil
import string
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.timing import measure, print_table
from benchmarks.variations import LABELS, METADATA, PAYLOAD

_FILES = 8
_N = pl.col("n")
_WORD = _N.cast(pl.String).str.replace_many(list(string.digits), list("ghijklmnop"))
"""Differs in each event, and looks like no id."""

_AGGREGATES = """
[[aggregates]]
name = "by_user"
group_by = ["data.user"]
measures = { events = "count", ms = "avg(data.ms)" }
[[aggregates]]
name = "overall"
filter = "data.ms >= 0"
measures = { users = "count_distinct(data.user)", p95 = "quantile(data.ms, 0.95)" }
"""
_CLASSIFIER = """
[[classifiers]]
name = "lines"
field = "data.message"
filter = "severity = 'Info'"
pattern = '%{WORD:first} %{GREEDYDATA:rest}'
"""
_EXPORT = """
[exports.users]
destination = "export"
message_matcher = "TRUE"
json_objects = ["Payload"]
s3_path_dimensions = [{ name = "day", source = "Fields[dt]" }]
parquet_schema = "message m { required binary user (UTF8); required int64 ms; }"
"""


def _message(words: int) -> pl.Expr:
    rng = random.Random(1)
    vocabulary = ["".join(rng.choices(string.ascii_lowercase, k=4)) for _ in range(5000)]
    texts = pl.Series([" ".join(rng.choices(vocabulary, k=words)) for _ in range(200)])
    return pl.format('{{"message":"{} {}"}}', _WORD, pl.lit(texts).gather(_N % len(texts)))


def _merge(files: list[Path]) -> None:
    pl.scan_parquet(files, hive_partitioning=False).sink_parquet(files[0].with_name("merged.parquet"))
    for file in files:
        file.unlink()


def _expire(files: list[Path]) -> None:
    files[0].unlink()


def _overwrite(files: list[Path]) -> None:
    pl.read_parquet(files[0], hive_partitioning=False).head(1).write_parquet(files[0])


class Case(NamedTuple):
    events: int
    payload: pl.Expr = pl.format('{{"user":"{}","ms":{}}}', _WORD, _N.hash() % 100_000)
    labels: pl.Expr = pl.lit('{"applicationname":"shop"}')
    logid: pl.Expr = pl.format('"id-{}"', _N)
    severity: str = "Info"
    settings: str = ""
    then: Callable[[list[Path]], None] | None = None
    """Changes the source after a first run. The larger of the two runs' peaks counts."""


CASES = {
    "merge": Case(6_400_000, then=_merge),
    "expiry_without_logid": Case(6_400_000, logid=pl.lit("null"), then=_expire),
    "merge_without_logid": Case(6_400_000, logid=pl.lit("null"), then=_merge),
    "rewrite_of_large_events": Case(60_000, _message(6000), then=_overwrite),
    "long_errors": Case(600_000, _message(480), severity="Error"),
    "new_label_keys": Case(1_000_000, labels=pl.format('{{"applicationname":"shop","k{}":"x"}}', _WORD)),
    "own_aggregates": Case(6_400_000, settings=_AGGREGATES),
    "classifier": Case(600_000, _message(480), settings=_CLASSIFIER),
    "export": Case(3_000_000, settings=_EXPORT),
}


def write_source(site: Path, case: Case, events: int) -> list[Path]:
    (folder := site / "source/team_id=1/dt=2026-03-28/hr=08").mkdir(parents=True)
    (site / "cx_pipeline.toml").write_text(f'source = "source"\nlake = "lake"\n{case.settings}')
    time = pl.datetime(2026, 3, 28, 8) + pl.duration(seconds=_N % 3600)
    metadata = pl.format('{{"timestamp":"{}","severity":"{}","logid":{}}}', time, pl.lit(case.severity), case.logid)
    files = [folder / f"{number}.parquet" for number in range(_FILES)]
    for number, file in enumerate(files):
        rows = pl.select(n=pl.int_range(number, events, _FILES))
        rows.select(**{METADATA: metadata, LABELS: case.labels, PAYLOAD: case.payload}).write_parquet(file)
    return files


def peak_mb(case: Case, events: int) -> float:
    command = [shutil.which("cx-pipeline", path=Path(sys.executable).parent), "run", "--jobs", "1"]
    with tempfile.TemporaryDirectory() as site:
        files = write_source(Path(site), case, events)
        options = {"cwd": site, "env": os.environ | {"DAGSTER_DISABLE_TELEMETRY": "1"}}
        peak = measure(command, **options).peak_mb
        if case.then:
            case.then(files)
            peak = max(peak, measure(command, **options).peak_mb)
        return peak


def _rows() -> Iterator[list[str]]:
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        tenth, whole = peak_mb(case, case.events // 10), peak_mb(case, case.events)
        yield [f"`{name}`", f"{case.events:,}", f"{whole:.0f}", f"{tenth:.0f}", f"{whole / tenth - 1:.0%}"]


if __name__ == "__main__":
    print_table(["Path", "Events", "Peak MB", "At a tenth", "Growth"], _rows())
