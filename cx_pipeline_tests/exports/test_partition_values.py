"""Every reader gives a dimension's values back as they were written."""

import duckdb
import polars as pl
import pyarrow.dataset

from cx_pipeline.catalog.folders import partition_folders
from cx_pipeline.catalog.tables import partition_values
from cx_pipeline_tests.exports.helpers import BY_KEY, NUMBERED, export_of, run_stream

VALUES = [
    "東京",
    "大阪",
    "東" * 66,
    "Zürich",
    "😀",
    "\u202e\xa0",
    "A/B",
    "A-B",
    "A B",
    "A+B",
    "A%2FB",
    "a=*?[b]\\",
    "\n\0",
    "",
    "..",
]


def write(**options):
    export = export_of(NUMBERED, s3_path_dimensions=BY_KEY, hive_compatible=True, **options)
    written = run_stream(export, [{"n": n, "key": value} for n, value in enumerate(VALUES)])
    assert len(written.rows) == len(VALUES)
    return export


def test_parquet_readers():
    write()
    assert pyarrow.dataset.dataset("out", partitioning="hive").to_table().sort_by("n")["k"].to_pylist() == VALUES
    assert pl.read_parquet("out").sort("n")["k"].to_list() == VALUES
    with duckdb.connect() as connection:
        assert connection.sql("SELECT list(k ORDER BY n) FROM 'out/*/*.parquet'").fetchall() == [(VALUES,)]


def test_glue_partitions(root):
    folders = partition_folders(write(destination=root).table, ["k"])
    assert sorted(value for folder in folders for value in partition_values(folder)) == sorted(VALUES)
