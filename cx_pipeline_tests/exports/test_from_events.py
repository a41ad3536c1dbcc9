"""Exports fed from a real `events` table."""

import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import dagster as dg
import pyarrow.dataset
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline.demo.archive import write_sample
from cx_pipeline.errors import SettingsError
from cx_pipeline.exports import table as exports
from cx_pipeline.exports.export import Export
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.read import select
from cx_pipeline.pipeline.build import build_hour
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.query.status import read_status
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.loading import demo_settings
from cx_pipeline.storage import open_store
from cx_pipeline.storage.scratch import scratch_folder
from cx_pipeline_tests.exports.helpers import NUMBERED, numbers_in, rejects_of, rows_by_partition
from cx_pipeline_tests.support.archives import HOUR, event
from cx_pipeline_tests.support.runs import materializations

FROM_PAYLOAD = 'json_objects = ["Payload"]\n'
BY_KEY = '[{ name = "k", source = ["key"] }]'


def configure(site, fields=NUMBERED, options=FROM_PAYLOAD, *, dimensions=BY_KEY, top=""):
    site.configure(
        f"{top}\n[exports.x]\ndestination = '{site.root}/out'\ns3_path_dimensions = {dimensions}\n"
        f"parquet_schema = 'message m {{ {fields} }}'\n{options}"
    )
    return Export("x", site.settings.exports["x"])


def keyed(**numbers):
    return [event({"n": n, "key": key}, logid=key) for key, n in numbers.items()]


def folders_on_record(site):
    table = RunContext(site.settings).lake.table("x", "_exports/x")
    return sorted(select(table, HourRange.between(HOUR, HOUR)).rows.select("partition", "files").collect().rows())


def states(site):
    return [row.state for row in read_status(site.settings, HourRange.between(HOUR, HOUR)).hours]


def test_the_asset_reports_the_export_and_checks_its_rejects(any_site):
    export = configure(any_site, options=FROM_PAYLOAD + "message_matcher = \"Type == 'shop'\"")
    any_site.put("a", [*keyed(a=1, b=2, c="three"), event({"n": 9}, "other")])
    any_site.put("b", keyed(a=4), team="2")
    any_site.flatten()
    job = build_definitions(any_site.settings).resolve_job_def("build_hour")

    for changed in (True, False):
        run = job.execute_in_process(partition_key=parse_hour(HOUR).partition_key, asset_selection=[dg.AssetKey("x")])
        shown = {key: entry.value for key, entry in materializations(run, "x")[0].metadata.items()}
        counts = [shown[key] for key in ("dagster/partition_row_count", "files", "rejected", "not_matched", "changed")]
        assert counts == [3, 2, 1, 1, changed]
        assert shown["bytes"] == sum(file.size for file in export.table.files())
        assert shown["dagster/uri"] == f"{any_site.root}/out"
        assert [column.name for column in shown["dagster/column_schema"].columns] == ["n", "key", "k"]
        (check,) = run.get_asset_check_evaluations()
        assert (check.check_name, check.passed, check.metadata["reject_rate"].value) == ("reject_rate", False, 0.25)
        assert check.description.endswith(f'rejects/x-{HOUR}-0.jsonl: n: expected a whole number, got "three"')
    assert (numbers_in(export), folders_on_record(any_site)) == ([1, 2, 4], [("k=a", 1), ("k=b", 1)])


def test_the_export_follows_its_hour_and_its_settings(site):
    key = site.put("a", keyed(a=1, b=0.5))
    site.build()
    export = configure(site, top="on_source_loss = 'mirror'")
    assert states(site) == ["stale"]
    site.build()
    assert (states(site), numbers_in(export), len(rejects_of(export))) == (["built"], [1], 1)

    configure(site, dimensions="[]", top="on_source_loss = 'mirror'")
    site.build()
    assert (list(rows_by_partition(export)), folders_on_record(site)) == ([""], [("", 1)])

    site.source.delete([key])
    site.build()
    assert (list(export.table.files()), rejects_of(export), folders_on_record(site)) == ([], [], [])


def test_a_slow_run_does_not_leave_old_rows_over_a_newer_run(site, monkeypatch):
    export = configure(site)
    site.put("a", keyed(a=1, b=2))
    export_hour = exports.export_hour

    def overtaken(export, hour, batches, *arguments, **options):
        monkeypatch.setattr(exports, "export_hour", export_hour)
        old_events = list(batches)
        site.put("a", keyed(a=3, c=4, d=5))
        site.build()
        manifest = export.state.read(f"hours/x-{HOUR}.json")
        exported = export_hour(export, hour, old_events, *arguments, **options)
        export.state.write(f"hours/x-{HOUR}.json", manifest)  # as if the newer run had written its manifest last
        return exported

    monkeypatch.setattr(exports, "export_hour", overtaken)
    site.build()
    assert (states(site), numbers_in(export)) == (["built"], [3, 4, 5])
    assert folders_on_record(site) == [("k=a", 1), ("k=c", 1), ("k=d", 1)]


def test_right_records_survive_the_trip_through_events(site):
    tags = "(MAP) { repeated group key_value { required binary key (STRING); optional int32 value; } }"
    export = configure(
        site,
        "required int64 n; required group user { optional binary name (STRING); required group more { optional int32 a;"
        f" }} }} required group tags {tags} required binary extra (JSON); repeated int32 sizes;"
        " repeated group items { required group price { required int32 cents; } }",
        FROM_PAYLOAD + "message_matcher = \"Type == 'shop'\"",
        dimensions='[{ name = "by", source = ["n"] }]',
        top="[fields]\nmaps = ['data.tags']",
    )
    empty = {"n": 2**53, "user": {"name": None, "more": {}}, "tags": {}, "extra": {}, "sizes": []}
    full = {"n": 5, "user": {"name": "é", "more": {"a": 1}}, "tags": {"a.b": 1}, "extra": {"z": [1]}, "sizes": [1, 2]}
    full["items"] = [{"price": {"cents": 3}}]
    wrong = [{"tags": {"b": 2}}, {"n": 1, "items": [{}]}, "plain text", None]
    site.put("a", [*map(event, [empty, full, *wrong]), event({"n": 0.5, "sizes": [0.5]}, "other")])
    site.build()

    assert site.read()["data__n"].dtype.is_float()
    assert rows_by_partition(export) == {
        "by=5": [full | {"extra": '{"z":[1]}'}],
        f"by={2**53}": [empty | {"user": {"name": None, "more": {"a": None}}, "extra": "{}", "items": []}],
    }
    rejects = rejects_of(export)
    assert [reject["path"] for reject in rejects] == ["n", "items[0].price.cents", "", ""]
    payloads = [reject["message"]["Payload"] for reject in rejects]
    assert (json.loads(payloads[0]), payloads[2:]) == (wrong[0], ["plain text", None])


@pytest.mark.parametrize(
    ("fields", "options", "outcome"),
    [
        (NUMBERED, FROM_PAYLOAD + "batch_dir = 'b'", True),
        ("optional binary Type (STRING);", "batch_dir = 'b'", True),
        (NUMBERED, "json_objects = ['Fields[raw_data]']", True),
        (NUMBERED, FROM_PAYLOAD + "hourly = false", False),
        (NUMBERED, "batch_dir = 'b'", False),
        (NUMBERED, "batch_dir = 'b'\njson_objects = ['Fields[submission]']", False),
        (NUMBERED, "", "cannot be fed from events: without json_objects"),
        (NUMBERED, "batch_dir = 'b'\nhourly = true\njson_objects = ['Logger']", "an event has no Logger"),
        (NUMBERED, FROM_PAYLOAD + "message_matcher = 'Type ='", "exports.x.message_matcher"),
    ],
)
def test_which_exports_are_hourly(site, fields, options, outcome):
    configure(site, fields, options)
    if isinstance(outcome, str):
        with pytest.raises(SettingsError, match=outcome):
            downstream_tables(site.settings)
    else:
        assert ("x" in [table.name for table in downstream_tables(site.settings)]) is outcome


_DIES_IN_AN_UPLOAD = f"""
import os, pathlib, signal, cx_pipeline as cx
replace = pathlib.Path.replace
def dying(path, target):
    return os.kill(os.getpid(), signal.SIGKILL) if "/out/" in str(target) else replace(path, target)
pathlib.Path.replace = dying
cx.build_hour(cx.load_settings(), "{HOUR}")
"""


def test_a_rerun_clears_what_a_killed_run_left_but_not_a_live_run_s_folder(site):
    export = configure(site, options=FROM_PAYLOAD + "batch_dir = 'batch'")
    site.put("a", keyed(a=1))
    with scratch_folder(Path("batch")) as live:
        assert subprocess.run([sys.executable, "-c", _DIES_IN_AN_UPLOAD]).returncode == -signal.SIGKILL
        assert [file.key[-4:] for file in export.table.files()] == [".tmp"]
        assert len(list(Path("batch").iterdir())) == 2
        site.put("a", keyed(b=22))
        site.build()
        assert list(Path("batch").iterdir()) == [live]
    assert [file.key for file in export.table.files()] == [f"k=b/x-{HOUR}-0.parquet"]


def test_the_demo_exports_every_order(tmp_path):
    settings = demo_settings(tmp_path)
    incident = write_sample(open_store(settings.source), parse_hour(HOUR))[3]
    assert build_hour(settings, incident)["orders"].counts["rejected"] == 0

    events = select(RunContext(settings).events, HourRange.of(incident)).rows
    logged = events.select("data__order__id", "data__order__items").drop_nulls().collect().rows()
    exported = pyarrow.dataset.dataset(tmp_path / "exports/orders", partitioning="hive").to_table()["order"].to_pylist()
    assert len(logged) > 500
    assert sorted(exported, key=str) == sorted(({"id": n, "items": json.loads(items)} for n, items in logged), key=str)


def test_a_draft_takes_all_of_its_application_s_events(site, cli):
    order = {"ms": 1, "items": [{"sku": "a"}], "byUser": {"12345678": 1}}
    site.put("a", [event(order), event({"ms": 2.5, "tags": ["x"]}), event({"secret": 1}, "other")])
    site.flatten()

    site.configure(cli("partition", "--draft", "--application", "shop").out)
    site.build()
    (rows,) = rows_by_partition(Export("shop_export", site.settings.exports["shop_export"])).values()
    assert [row.pop("metadata")["severity"] for row in rows] == ["Info", "Info"]
    assert rows == [
        {"ms": 1.0, "items": [{"sku": "a"}], "tags": None, "by_user": '{"12345678":1}'},
        {"ms": 2.5, "items": [], "tags": ["x"], "by_user": None},
    ]
    assert cli("partition", "mine", "--draft", "--application", "shop").out.startswith("[exports.mine]")
    for arguments, advice in [
        ("--draft --application shp", "Did you mean 'shop'?"),
        ("--draft --application shop --to 2025-01-01", "have no events"),
        ("Mine --draft --application shop", "cannot name a table"),
        ("--draft", "--application APP"),
        ("shop_export --application shop", "go with --draft"),
        ("", "Name an export (shop_export)"),
    ]:
        outcome = cli("partition", *arguments.split())
        assert (bool(outcome.code), outcome.out, advice in outcome.err) == (True, "", True), outcome.err


def test_a_decimal_from_events_is_the_number_that_was_logged_or_a_reject(site):
    export = configure(site, "required binary n (DECIMAL(20,2));", dimensions="[]")
    kept = ["0.07", "19.99", "20.00", "21", "9999999999999.99"]
    site.put("a", [event(f'{{"n": {n}}}') for n in [*kept, "99999999999999.99", "10000000000000000.01"]])
    site.build()
    assert numbers_in(export) == list(map(Decimal, kept))
    assert ["may have lost digits" in reject["reason"] for reject in rejects_of(export)] == [True, True]


def test_an_hour_from_before_percent_encoding_is_stale_and_leaves_its_old_folder(any_site, monkeypatch):
    export = configure(any_site)
    any_site.put("a", keyed(**{"東京": 1, "a/b": 2}))
    with monkeypatch.context() as earlier:
        earlier.setattr("cx_pipeline.exports.records.dimensions._encoded", lambda character: "-")
        earlier.setattr("cx_pipeline.exports.export.may_need_encoding", lambda dimension: False)
        any_site.build()
    assert (set(rows_by_partition(export)), states(any_site)) == ({"k=--", "k=a-b"}, ["stale"])
    any_site.build()
    assert (set(rows_by_partition(export)), states(any_site)) == ({"k=東京", "k=a%2Fb"}, ["built"])
