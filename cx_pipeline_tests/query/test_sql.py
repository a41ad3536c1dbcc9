import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from cx_pipeline.query.answer import Answer
from cx_pipeline.query.bucket_files import BucketFiles
from cx_pipeline.storage import open_store
from cx_pipeline_tests.support.archives import HOUR, Site, event, numbered, parquet_bytes

GUIDE = """SELECT
  json_extract_scalar(src_obj__event_metadata,'$.severity') severity,
  json_extract_scalar(src_obj__event_labels,'$.applicationName') app_name,
  json_extract_scalar(src_obj__user_data,'$.my_obj.my_message_field') message_field
FROM "my_table"
"""
NUMBERS = "SELECT list(data__n ORDER BY data__n) AS n FROM events"


def test_sql_sees_what_scan_sees(any_site, ask):
    any_site.put("a", [event({"a": 2**60 + 1, "b": 0.5, "tags": ["x"], "ids": {"1234567": True}})], team="007")
    any_site.flatten()
    any_site.put("a", [event({"a": 1.5, "b": 2**60, "new": "é"}), event("plain")], hour="2026-03-28T09")
    any_site.flatten("2026-03-28T09")
    expected = any_site.read().drop("timestamp").to_dicts()
    found = ask("sql", "SELECT * EXCLUDE (timestamp) FROM events ORDER BY source_file, source_row")
    assert found == expected
    assert (found[1]["data__a"], found[1]["data__b__long"], found[0]["team_id"]) == (1.5, 2**60, "007")
    assert ask("sql", "SELECT count(*) AS n FROM events JOIN raw USING (team_id) WHERE data__new IS NULL") == [{"n": 3}]


def test_only_the_files_in_range_and_the_tables_named_are_opened(tmp_path, ask):
    site = Site(str(tmp_path / "a [b] é"))
    hours = ["2026-03-28T22", "2026-03-28T23", "2026-03-29T00", "2026-03-29T01"]
    for n, hour in enumerate(hours):
        site.put("a", numbered([n], hour=hour), hour=hour, team=str(n % 2))
        site.build(hour)
    for store in (site.source, site.lake):
        for file in list(store.files()):
            if "hr=22" in file.key or ("hr=01" in file.key and file.key.endswith(".parquet")):
                store.write(file.key, b"broken")
    midnight = ("--from", hours[1], "--to", hours[2])
    assert ask("sql", NUMBERS, *midnight) == [{"n": [1, 2]}]
    assert ask("sql", NUMBERS, *midnight, "--team", "1") == [{"n": [1]}]
    assert ask("sql", NUMBERS, "--last", "1h") == [{"n": None}]
    assert ask("sql", "SELECT hr FROM raw", *midnight, "--team", "0") == [{"hr": "00"}]
    assert [row["data"] for row in ask("find", "shop", *midnight)] == [{"n": 1}, {"n": 2}]
    assert [row["events"] for row in ask("fields", *midnight)] == [2]
    assert ask("sql", "WITH raw AS (SELECT sum(events) AS events FROM daily_summary) FROM raw") == [{"events": 4}]


def test_the_guides_query_runs_as_written(site, ask):
    payloads = [{"my_obj": {"my_message_field": value}} for value in ("hi", 5, {"a": 1})]
    site.put("a", [*map(event, payloads), event('{"cut')])
    site.put("b", [(*event(None)[:2], pa.array([b"caf\xc3"]).view(pa.string())[0])])
    site.put("skipped", parquet_bytes([])[:20])
    site.configure("skip_files = ['skipped.parquet']")
    assert [tuple(row.values()) for row in ask("sql", GUIDE)] == [
        ("Info", "shop", message) for message in ("hi", "5", None, None, None)
    ]


def test_times_are_utc_and_the_process_ends_cleanly(any_site):
    any_site.put("a", numbered([1]))
    any_site.build()
    query = f"SELECT timestamp, hour(timestamp) AS h FROM events WHERE timestamp = '{HOUR}:10:00'"
    command = [sys.executable, "-c", "from cx_pipeline.cli.app import main; main()", "sql", query, "--format", "csv"]
    done = subprocess.run(command, env=os.environ | {"TZ": "Asia/Tokyo"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"timestamp,h\n{HOUR}:10:00Z,8\n", "")


def test_a_query_starts_over_when_a_file_is_replaced_under_it(any_site, ask, monkeypatch):
    any_site.put("a", numbered([1]))
    any_site.flatten()
    keep = Answer.keep

    def rebuild_first(*arguments):
        monkeypatch.setattr(Answer, "keep", keep)
        any_site.put("a", numbered([2, 3]))
        any_site.flatten()
        return keep(*arguments)

    monkeypatch.setattr(Answer, "keep", rebuild_first)
    assert ask("sql", NUMBERS) == [{"n": [2, 3]}]


def test_threads_that_share_a_file_on_s3_keep_their_own_places(bucket):
    store = open_store(f"s3://{bucket}")
    store.write("digits", b"0123456789")
    files = BucketFiles("lake", store)
    file = files.open(files.add(store.url_of("digits"), 10))
    with ThreadPoolExecutor(1) as other:
        file.seek(2)
        other.submit(file.seek, 7).result()
        assert (file.read(2), other.submit(file.read, 2).result(), file.read(1)) == (b"23", b"78", b"4")


def test_statements_values_and_errors(site, ask, cli):
    site.put("a", [event({"text": "=1+1\x1b[2J"})])
    site.build()
    assert {"name": "field_usage"} in ask("sql", "SHOW TABLES")
    assert ask("sql", "CREATE TABLE t AS FROM Events; SELECT 1 a, 2 a, INTERVAL 90 SECOND i FROM t;") == [
        {"a": 1, "a_1": 2, "i": "0:01:30"}
    ]
    assert cli("sql", "SELECT data__text t FROM events").out.endswith("=1+1\\x1b[2J\n")
    assert cli("sql", "SELECT data__text t FROM events", "--format", "csv").out.startswith("t\n'=1+1")
    for query, complaint in {
        "FROM evnts": "Did you mean 'events'",
        "SELECT data__txt FROM events": "data__text",
        "SELEC 1": "syntax error",
        "SELECT data__text::INT FROM events": "Could not convert",
        "SELECT 'infinity'::TIMESTAMP": "Cast it to VARCHAR",
        " ": "The query is empty",
    }.items():
        outcome = cli("sql", query)
        assert (outcome.code, outcome.out, complaint in outcome.err) == (1, "", True), outcome.err


@pytest.mark.parametrize("command", [("sql", NUMBERS), ("find", "shop"), ("fields",), ("report",)])
def test_each_command_says_what_its_answer_may_be_missing(site, cli, command):
    site.put("a", numbered([1]))
    site.build()
    assert cli(*command).err == ""
    site.put("late", numbered([2]))
    for hour in ("09", "10", "12"):
        site.put("a", numbered([3]), hour=f"2026-03-28T{hour}")
    assert cli(*command, "--to", "2026-03-28T11").err.splitlines()[:-1] == [
        "2026-03-28T08 is stale: its source files changed.",
        "2026-03-28T09 to 2026-03-28T10 is missing: never built.",
    ]
    assert "no team '2'. It has: 1" in cli(*command, "--team", "2").err
    lost = cli(*command, "--source", "gone", "--to", "2026-03-28T09")
    assert (lost.code, bool(lost.out)) == (0, True)
    assert "The source cannot be checked" in lost.err
    assert "2026-03-28T09 is missing" in lost.err
