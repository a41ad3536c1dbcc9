"""The main job, from archive files to a Delta table."""

import io
import json
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import cx_pipeline as cx
from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.events import spool, write
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline_tests.support.archives import HOUR, Site, event, numbered, parquet_bytes
from cx_pipeline_tests.support.values import stray_files

FOLDER = "team_id=1/dt=2026-03-28/hr=08"


def table_bytes(columns):
    pq.write_table(pa.table(columns), content := io.BytesIO())
    return content.getvalue()


def data_files(site):
    return [site.lake.url_of(file.key) for file in site.lake.files("events") if "/team_id=" in file.key]


def test_the_three_documents_become_columns_that_other_readers_see(site):
    labels = {name: f"a-{name}" for name in list(FIXED_COLUMNS)[4:12]}
    line = '10.1.11.144 - - [28/Mar/2022:08:50:57 +0000] "GET /check HTTP/1.1" 200 16559 "-" "Consul Health Check" "-"'
    metadata = {"timestamp": "2022-03-28T08:50:57.946", "severity": "Debug", "priorityclass": "low", "logid": "an-id"}
    payload = json.dumps({"_container_id": "0f09", "host": "ip-10-1-11-144", "short_message": line})
    key = site.put("a", [(json.dumps(metadata), json.dumps(labels), payload)], team="007")
    site.put("b", [event({"later": [1]})], hour="2026-03-28T09")
    site.flatten()
    site.flatten("2026-03-28T09")

    expected = metadata | labels | {
        "timestamp": datetime(2022, 3, 28, 8, 50, 57, 946_000, UTC),
        "source_file": key, "source_row": 0, "payload_bytes": len(payload), "overflow": None, "raw_data": None,
        "data___container_id": "0f09", "data__host": "ip-10-1-11-144", "data__short_message": line, "data__later": None,
        "team_id": "007", "dt": "2026-03-28", "hr": "08",
    }  # fmt: skip
    path = site.lake.url_of("events")
    assert site.read(start=HOUR, end=HOUR).to_dicts() == [expected | {"message": line}]
    assert pl.scan_delta(path).filter(hr="08").collect().to_dicts() == [expected]
    frame = DeltaTable(path).to_pandas(engine="datafusion").sort_values("hr")
    assert (frame["hr"].tolist(), frame["data__host"].iloc[0]) == (["08", "09"], "ip-10-1-11-144")
    assert DeltaTable(path).protocol().min_reader_version == 1
    assert [pq.read_schema(file).names for file in data_files(site)][1] == [*FIXED_COLUMNS, "data__later"]


def test_an_hour_is_one_file_for_each_team_and_side_files_are_skipped(any_site):
    any_site.put("a", numbered([1, 2]))
    any_site.put("b", numbered([3]))
    any_site.put("c", numbered([4]), team="2")
    any_site.put("empty", [], team="3")
    for side in "_manifest/a.parquet", "_a.parquet", ".a.parquet", "a.manifest", "deeper/a.parquet":
        any_site.source.write(f"{FOLDER}/{side}", b"not data")
    result = any_site.flatten()
    assert (result.rows, result.files, result.new_columns) == (4, 2, ("data__n",))
    assert any_site.read().select("team_id", "source_row", "data__n").rows() == [
        ("1", 0, 1),
        ("1", 1, 2),
        ("1", 0, 3),
        ("2", 0, 4),
    ]
    assert stray_files(any_site) == []


@pytest.mark.parametrize("team", ["a%20b é+1"])
def test_a_team_may_have_any_name(any_site, team):
    any_site.put("a", numbered([1]), team=team)
    any_site.flatten()
    assert any_site.flatten(force=True).files == 1
    assert any_site.read()["source_file"].to_list() == [f"team_id={team}/dt=2026-03-28/hr=08/a.parquet"]


@pytest.mark.parametrize("prefix", ["parquet/v1", "cx/parquet/v1"])
def test_the_archive_is_found_below_a_bucket(any_site, prefix):
    any_site.source.write(f"{prefix}/{FOLDER}/a.parquet", parquet_bytes(numbered([1])))
    any_site.flatten()
    assert any_site.read()["source_file"].to_list() == [f"{FOLDER}/a.parquet"]


def test_a_large_hour_goes_through_the_spool_and_splits_by_size(site, monkeypatch):
    monkeypatch.setattr(write, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(write, "FILE_BYTES", 500_000)
    for name in range(40):
        site.put(f"{name:02}", numbered(range(name * 1000, (name + 1) * 1000)))
    assert site.flatten().files > 1
    assert site.read()["data__n"].to_list() == list(range(40_000))


def test_large_payloads_that_the_file_stores_once_still_come_in_bounded_batches(site):
    site.put("a", [event({"m": "x" * 10_000})] * 4000)
    sizes = [len(batch.rows) for batch in ArchiveReader(site.source).batches(list(site.source.files()), 1 << 20)]
    assert (sum(sizes), max(sizes)) == (4000, 512)


def test_row_groups_prune_by_application(site):
    site.put(
        "a",
        [row for pair in zip(numbered(range(40_000), "b"), numbered(range(40_000), "a"), strict=True) for row in pair],
    )
    site.flatten()
    [file] = data_files(site)
    footer = pq.read_metadata(file)
    groups = [
        footer.row_group(n).column(footer.schema.names.index("applicationname")) for n in range(footer.num_row_groups)
    ]
    assert [(group.statistics.min, group.statistics.max) for group in (groups[0], groups[-1])] == [
        ("a", "a"),
        ("b", "b"),
    ]


@pytest.mark.parametrize(
    "arrow_type", [pa.binary(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]
)
def test_any_way_of_storing_text_is_read(site, arrow_type):
    metadata, _, payload = event({"n": 1})
    arrays = [pa.array([metadata]).cast(arrow_type), pa.nulls(1), pa.array([payload]).cast(arrow_type)]
    site.put("a", table_bytes({"extra": [1], **dict(zip(COLUMNS.values(), arrays, strict=True))}))
    site.flatten()
    assert site.read().select("severity", "data__n").rows() == [("Info", 1)]


def test_a_payload_cut_inside_a_character_keeps_its_bytes(site):
    payloads = pa.array([b'{"m":"caf\xc3', b'{"n":1}', b"", None]).view(pa.string())
    site.put("a", table_bytes(dict(zip(COLUMNS.values(), [["{}"] * 4, ["{}"] * 4, payloads], strict=True))))
    site.flatten()
    assert site.read().select("raw_data", "data__n").rows() == [
        ('{"m":"caf\\xc3', None),
        (None, 1),
        ("", None),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parquet_bytes(numbered(range(50)))[:-200], "cut off"),
        (b"", "cut off"),
        (table_bytes({"src_obj__user_data": ["{}"]}), "no column src_obj__event_metadata, src_obj__event_labels"),
        (table_bytes({name: [1] for name in COLUMNS.values()}), "holds int64, not text"),
    ],
    ids=["cut off", "empty", "other columns", "other types"],
)
def test_an_unreadable_file_fails_its_hour_until_it_is_skipped(any_site, content, cause):
    any_site.put("a", numbered([1]))
    any_site.flatten()
    any_site.put("b", numbered([2]))
    key = any_site.put("bad", content)
    with pytest.raises(cx.CxError, match=f"{key}: .*{cause}.*skip_files"):
        any_site.flatten()
    assert any_site.numbers() == [1]
    any_site.configure('skip_files = ["bad.parquet"]')
    assert any_site.flatten().counts["skipped_files"] == 1
    assert (any_site.numbers(), stray_files(any_site)) == ([1, 2], [])


def test_an_hour_with_no_folder_is_empty_but_a_source_with_no_team_is_an_error(any_site):
    with pytest.raises(cx.CxError, match="No team_id=… folder"):
        any_site.flatten()
    any_site.put("a", numbered([1]), hour="2026-03-28T09")
    assert {result.rows for result in any_site.build().values()} == {0}
    assert any_site.read().columns == [*FIXED_COLUMNS, "team_id", "dt", "hr"]
    assert any_site.read("severity_by_application").is_empty()


def test_a_lake_refuses_another_source_until_the_move_is_confirmed(site, tmp_path):
    site.put("a", numbered([1]))
    site.flatten()
    old = site.source.url
    site.source = Site(str(tmp_path / "new")).source
    site.put("a", numbered([1]))
    site.configure()
    with pytest.raises(cx.CxError, match=f'moved_from = "{old}"'):
        site.flatten()
    site.configure(f"moved_from = '{old}'")
    site.flatten()
    site.configure()
    assert (site.flatten().changed, site.numbers()) == (False, [1])


def test_scan_takes_a_range_across_midnight_and_names_the_nearest_table(site):
    hours = ["2026-03-28T22", "2026-03-28T23", "2026-03-29T00", "2026-03-29T01"]
    for n, hour in enumerate(hours):
        site.put("a", numbered([n]), hour=hour)
        site.flatten(hour)
    assert site.read(start=hours[1], end=hours[2])["data__n"].to_list() == [1, 2]
    assert site.read(start="2026-03-29")["data__n"].to_list() == [2, 3]
    with pytest.raises(cx.CxError, match="Did you mean 'events'"):
        site.read("event")


def test_a_lake_may_lie_below_a_folder_that_looks_like_a_partition(tmp_path):
    site = Site(str(tmp_path / "env=prod"))
    site.put("a", numbered([1]))
    site.build()
    assert site.read("severity_by_application").columns[-4:] == ["payload_bytes", "team_id", "dt", "hr"]
