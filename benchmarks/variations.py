"""The events of one archive, arranged or spelled another way."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from cx_pipeline.archive.listing import COLUMNS

METADATA, LABELS, PAYLOAD = COLUMNS.values()


def files_of(archive: Path) -> list[Path]:
    return sorted(archive.rglob("*.parquet"))


def _target(archive: Path, out: Path, name: str) -> Path:
    folder = out / files_of(archive)[0].parent.relative_to(archive)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.parquet"


def _rewrite(archive: Path, out: Path, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Path:
    for file in files_of(archive):
        rows = change(pl.read_parquet(file, hive_partitioning=False))
        pq.write_table(rows.to_arrow().cast(pq.read_schema(file)), _target(archive, out, file.stem))
    return out


def copied(archive: Path, out: Path, times: int) -> Path:
    for file in files_of(archive):
        for copy in range(times):
            _target(archive, out, f"{file.stem}-{copy}").hardlink_to(file)
    return out


def in_one_row_group(archive: Path, out: Path, times: int) -> Path:
    table = pq.read_table(files_of(archive) * times, partitioning=None)
    pq.write_table(table, _target(archive, out, "all"), row_group_size=len(table))
    return out


def in_small_files(archive: Path, out: Path, files: int) -> Path:
    table = pq.read_table(files_of(archive), partitioning=None)
    for n in range(files):
        pq.write_table(table[len(table) * n // files : len(table) * (n + 1) // files], _target(archive, out, f"{n:05}"))
    return out


def under_applications(archive: Path, out: Path, count: int) -> Path:
    """Names are dealt at random, so they say nothing about an event's fields."""
    before, after = (pl.col(LABELS).str.splitn('"', 5).struct[index] for index in (1, 4))
    labels = pl.format('{{"{}":"app-{}"{}', before, pl.col(METADATA).hash() % count, after)
    return _rewrite(archive, out, lambda rows: rows.with_columns(labels.alias(LABELS)))


def respelled(archive: Path, out: Path, *, shuffle: bool) -> Path:
    """With a space after each comma and colon, and perhaps with every payload's keys in an order of its own."""
    rng = random.Random(1)

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(rng.sample(pairs, len(pairs)) if shuffle else pairs)

    def change(rows: pl.DataFrame) -> pl.DataFrame:
        texts = [json.dumps(json.loads(text, object_pairs_hook=members)) for text in rows[PAYLOAD]]
        return rows.with_columns(pl.Series(PAYLOAD, texts))

    return _rewrite(archive, out, change)


def stringified(archive: Path, out: Path) -> Path:
    """As Fluent Bit sends it: all but `kubernetes`, which comes last, is one string in `log`."""
    own, pod = (pl.col(PAYLOAD).str.splitn(',"kubernetes":', 2).struct[index] for index in (0, 1))
    log = pl.struct(log=own + "}").struct.json_encode().str.strip_suffix("}")
    return _rewrite(archive, out, lambda rows: rows.with_columns((log + ',"kubernetes":' + pod).alias(PAYLOAD)))


def in_arrays(archive: Path, out: Path, length: int) -> Path:
    """As CloudTrail sends it: an application's payloads are the elements of `Records`."""
    records = ('{"Records":[' + pl.col(PAYLOAD).str.join(",") + "]}").alias(PAYLOAD)

    def change(rows: pl.DataFrame) -> pl.DataFrame:
        application = pl.col(LABELS).str.splitn('"', 5).struct[3]
        groups = rows.group_by(
            app=application, n=pl.int_range(pl.len()).over(application) // length, maintain_order=True
        )
        return groups.agg(pl.first(METADATA, LABELS), records).select(rows.columns)

    return _rewrite(archive, out, change)


def with_payloads(archive: Path, out: Path, samples: Path) -> Path:
    """Payloads drawn from a folder of JSON Lines files, one application for each file."""
    lines = [(file.stem, line) for file in sorted(samples.glob("*.jsonl")) for line in file.read_bytes().splitlines()]
    pool = pl.DataFrame(lines, ["name", "line"], orient="row")

    def change(rows: pl.DataFrame) -> pl.DataFrame:
        drawn = pool.sample(len(rows), with_replacement=True, shuffle=True, seed=1)
        labels = pl.format('{{"applicationname":"{}"}}', "name")
        return drawn.select(rows[METADATA], labels.alias(LABELS), pl.col("line").cast(pl.String).alias(PAYLOAD))

    return _rewrite(archive, out, change)
