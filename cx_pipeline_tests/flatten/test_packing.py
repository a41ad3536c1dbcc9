"""Which applications share a file."""

import json
import random

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from cx_pipeline.derived import field_usage
from cx_pipeline.events import spool, write
from cx_pipeline.flatten import packing
from cx_pipeline_tests.flatten import fuzz
from cx_pipeline_tests.support.archives import event
from cx_pipeline_tests.support.values import comparable, leaves, stored_values


@pytest.mark.parametrize("seed", range(5))
def test_every_application_is_in_one_of_few_files(seed):
    rng = random.Random(seed)
    rows = [int(rng.paretovariate(0.5)) for _ in range(500)]
    files = packing.pack(rows, [rng.getrandbits(25) << rng.randrange(2000) for _ in rows], 24)
    assert len(files) <= 24
    assert [number for file in files for number in file] == list(range(500))


@pytest.mark.parametrize("spool_bytes", [0, spool.MEMORY_BYTES])
def test_files_hold_only_their_applications_columns(site, monkeypatch, spool_bytes):
    payloads = [(app, {f"{app}{key}": n for key in range(5)}) for n in range(700) for app in (None, "a", "b", "c")]
    site.put("a", [event(payload, app) for app, payload in payloads])
    assert site.flatten().files == 1
    monkeypatch.setattr(packing, "WASTED_CELLS", 100)
    monkeypatch.setattr(write, "BATCH_BYTES", 1)
    monkeypatch.setattr(spool, "MEMORY_BYTES", spool_bytes)
    assert site.flatten(force=True).files == 4
    assert comparable(stored_values(site)) == comparable([dict(leaves("data", payload)) for _, payload in payloads])
    for file in pl.DataFrame(DeltaTable(site.lake.url_of("events")).get_add_actions(flatten=True)).iter_rows(
        named=True
    ):
        rows = pq.read_table(site.lake.url_of(f"events/{file['path']}"), partitioning=None)
        assert sum(name.startswith("data__") for name in rows.column_names) == 5
        assert {file["min.applicationname"], file["max.applicationname"]} == set(rows["applicationname"].to_pylist())
        assert file["min.severity"] == "Info"
        assert file["min.timestamp"] == file["max.timestamp"]


def test_counts_in_the_footer_are_those_of_the_rows(site, monkeypatch):
    rng = random.Random(1)
    for name in "ab":
        site.put(name, [event(fuzz.document(rng), rng.choice([None, "a", "b"])) for _ in range(300)])
        site.put(
            f"{name}2",
            [event(json.dumps({"s": "é", "n": n, "id": 2**60, "l": ['"\n'], name: []})) for n in (1, "2", 0.5)],
        )
        site.flatten()
    site.build(force=True)
    from_footers = site.read("field_usage")
    monkeypatch.setattr(field_usage, "read_usage", lambda _: None)
    site.build(force=True)
    assert_frame_equal(from_footers, site.read("field_usage"), check_row_order=False)
