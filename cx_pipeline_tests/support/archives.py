"""Small archives for tests, on disk or on S3."""

import io
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import cx_pipeline as cx
from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.hours import parse_hour, partition_folder
from cx_pipeline.storage import open_store

HOUR = "2026-03-28T08"


def event(payload, app="shop", *, hour=HOUR, labels=None, **metadata):
    """One archive row. A payload that is text or None is stored as it is."""
    stamp = {"timestamp": f"{hour}:10:00.000", "severity": "Info", "priorityclass": "low", "logid": "id"} | metadata
    text = payload if payload is None or isinstance(payload, str) else json.dumps(payload)
    return json.dumps(stamp), json.dumps({"applicationname": app} | (labels or {})), text


def numbered(numbers, app="shop", **metadata):
    """Events whose `logid` and field `n` tell them apart."""
    return [event({"n": n}, app, logid=f"id-{n}", **metadata) for n in numbers]


def parquet_bytes(rows, **options):
    columns = {name: pa.array([row[index] for row in rows], pa.string()) for index, name in enumerate(COLUMNS.values())}
    pq.write_table(pa.table(columns), content := io.BytesIO(), **options)
    return content.getvalue()


@dataclass
class Site:
    """A source and a lake side by side under `root`, with a settings file in the working folder."""

    root: str

    def __post_init__(self):
        self.source, self.lake = open_store(f"{self.root}/source"), open_store(f"{self.root}/lake")
        self.configure()

    def configure(self, toml=""):
        """Replaces all settings but the two locations. Replaced files go at once, unless the text says otherwise."""
        toml = toml if "keep_replaced" in toml else f"keep_replaced = '0s'\n{toml}"
        Path("cx_pipeline.toml").write_text(f"source = '{self.source.url}'\nlake = '{self.lake.url}'\n{toml}")
        self.settings = cx.load_settings()

    def put(self, name, rows, *, hour=HOUR, team="1", age=None):
        """Writes rows, or raw bytes, as an archive file, and returns its key. `age` in seconds works on disk."""
        key = f"{partition_folder(team, parse_hour(hour))}/{name}.parquet"
        self.source.write(key, rows if isinstance(rows, bytes) else parquet_bytes(rows))
        if age is not None:
            os.utime(self.source.url_of(key), (time.time() - age,) * 2)
        return key

    def flatten(self, hour=HOUR, **options):
        return cx.flatten_hour(self.settings, hour, **options)

    def build(self, hour=HOUR, **options):
        return cx.build_hour(self.settings, hour, **options)

    def read(self, table="events", start=None, end=None):
        rows = cx.scan(self.settings, table, start, end).collect()
        return rows.sort("source_file", "source_row") if "source_row" in rows.columns else rows

    def numbers(self):
        """The sorted values of the field `n`."""
        return sorted(self.read().to_dict().get("data__n", ()))
