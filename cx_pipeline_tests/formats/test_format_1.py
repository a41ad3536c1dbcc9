"""A lake that release 0.1.0 wrote keeps opening, whole."""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest

from cx_pipeline_tests.formats.write_lake import BUILT_AT, HOURS, SETTINGS, rows_of
from cx_pipeline_tests.support.archives import numbered


@pytest.fixture
def stored(site):
    """Unpacks the lake and its archive as `site`, and gives each table's rows as the release read them."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.gz")) as archive:
        archive.extractall(site.root, filter="data")
    site.configure(f"moved_from = '{BUILT_AT}/source'\n{SETTINGS}")
    return json.loads(Path("rows.json").read_text())


def all_rows(site, tables):
    exported = pl.read_parquet("export/**/*.parquet", hive_partitioning=False)
    return {table: rows_of(exported if table == "numbers" else site.read(table)) for table in tables}


def test_every_row_reads_as_it_was_written(site, stored):
    assert len(stored["events"]) == 19
    assert all_rows(site, stored) == stored


def test_only_the_moved_export_and_the_aggregate_of_a_field_are_built_again(site, stored):
    changed = {table for hour in HOURS for table, result in site.build(hour).items() if result.changed}
    assert changed == {"numbers", "by_status"}
    assert all_rows(site, stored) == stored


def test_a_forced_build_keeps_the_retained_rows(site, stored):
    for hour in HOURS:
        site.build(hour, force=True)
    assert all_rows(site, stored) == stored


def test_a_merged_file_can_be_merged_again(site, stored):
    site.put("merged_again", numbered([1, 11, 2], hour=HOURS[1]), hour=HOURS[1])
    site.source.delete(["team_id=1/dt=2026-03-28/hr=09/merged.parquet"])
    site.build(HOURS[1])
    assert sorted(site.read()["data__n"].drop_nulls()) == [1, 2, 3, 11, 12]
