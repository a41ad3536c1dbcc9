"""The guards around what deltalake would let through, and the log as other tools see it."""

import os
import shutil
import time
from datetime import timedelta

import polars as pl
import pytest
from deltalake import DeltaTable

from cx_pipeline.errors import CxError, LakeError
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.cleanup import clean_up
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.lake import Lake
from cx_pipeline.lake.table import HOURLY, LEDGER
from cx_pipeline.lake.transaction import Transaction, Update, change_columns
from cx_pipeline.storage import open_store

HOUR = parse_hour("2026-03-28T08")
SCHEMA = {"n": pl.Int64()}


def table_in(store):
    return Lake(store, {}).table("t", "")


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "t"))


def begin(store, *hours, **columns):
    """As a run of its own would: the transaction, and the keys of its files."""
    table, hours, keys = table_in(store), hours or [HOUR], set()
    snapshot, transaction = table.open_or_create(SCHEMA, HOURLY), Transaction(table, HourRange.spanning(hours))
    for hour in hours:
        writer = FileWriter(table, hour, snapshot.version(hour))
        writer.write("1", pl.LazyFrame(columns))
        transaction.add(Update(str(hour), snapshot.version(hour), 1, writer.written, [], {LEDGER: b""}))
        keys |= {file.key for file in writer.written}
    return transaction, keys


def commit(store, *hours, **columns):
    assert begin(store, *hours, **columns)[0].commit() == []


def rows(store):
    snapshot = table_in(store).snapshot
    return snapshot.scan(snapshot.files(HourRange())).drop(HOURLY).collect().sort("n").to_dicts()


def age(store, keys, days):
    for key in keys:
        os.utime(store.url_of(key), (time.time() - days * 86_400,) * 2)


def test_a_late_create_does_not_replace_the_table(store, monkeypatch):
    commit(store, n=[1])
    table = table_in(store)
    answers, really_open = [None], table.open
    monkeypatch.setattr(table, "open", lambda: answers.pop() if answers else really_open())
    assert table.open_or_create({"other": pl.String()}, HOURLY).schema == SCHEMA
    assert rows(store) == [{"n": 1}]


def test_a_commit_keeps_the_columns_that_another_run_added_meanwhile(store):
    slow, _ = begin(store, n=[1])
    change_columns(table_in(store), lambda snapshot: (SCHEMA | {"m": pl.String()}, {}))
    commit(store, HOUR + 1, n=[2], m=["x"])
    slow.commit()
    assert rows(store) == [{"n": 1, "m": None}, {"n": 2, "m": "x"}]


@pytest.mark.parametrize("columns", [{"n": ["text"]}, {"n": [1], "unclaimed": [1]}])
def test_a_file_that_does_not_fit_the_schema_is_refused(store, columns):
    with pytest.raises(LakeError, match="has no column"):
        begin(store, **columns)


def test_a_file_that_is_gone_is_not_committed(store):
    transaction, keys = begin(store, n=[1])
    store.delete(keys)
    assert (transaction.commit(), rows(store)) == ([HOUR], [])


def test_of_two_updates_from_one_version_only_one_commits_and_the_other_hours_go_through(store):
    (first, _), (second, _) = begin(store, n=[1]), begin(store, HOUR, HOUR + 1, HOUR + 2, n=[2])
    assert (first.commit(), second.commit()) == ([], [HOUR])
    assert (rows(store), DeltaTable(store.url).version()) == ([{"n": 1}, {"n": 2}, {"n": 2}], 2)


def test_cleanup_spares_what_may_yet_be_committed_for_a_day(store):
    def files_after_cleanup():
        clean_up(table_in(store), HourRange.of(HOUR), timedelta())
        return {file.key for file in store.files("team_id=1")}

    (_, doomed), (transaction, winner) = begin(store, n=[1]), begin(store, n=[2])
    assert files_after_cleanup() == doomed | winner
    transaction.commit()
    _, running = begin(store, n=[3])
    assert files_after_cleanup() == winner | running
    age(store, winner | running, days=1.1)
    assert files_after_cleanup() == winner


@pytest.mark.slow
def test_our_view_is_deltalakes_across_checkpoints_and_other_tools_commits(root):
    store = open_store(root)
    watcher = table_in(store)
    assert watcher.open() is None
    for n in range(23):
        commit(store, HOUR + n % 11, n=[n])
        delta = DeltaTable(store.url, storage_options=store.engine_options())
        if n % 7 == 6:
            delta.delete(f"n = {n - 1}")
        for snapshot in watcher.refresh(), table_in(store).snapshot:
            assert list(map(store.url_of, snapshot.files(HourRange()))) == sorted(delta.file_uris())
            assert snapshot.version(HOUR + 1) == (delta.transaction_version(f"cx_pipeline:{HOUR + 1}") or 0)
    assert len(watcher.snapshot.log.tail) <= 10


def test_log_files_go_after_thirty_days_and_the_table_stays_whole(store):
    for n in range(29):
        if n == 15:
            age(store, [file.key for file in store.files("_delta_log")], days=31)
        commit(store, HOUR + n, n=[n])
    number, kind = next(store.files("_delta_log")).key.removeprefix("_delta_log/").split(".", 1)
    assert (5 < int(number) <= 15, kind) == (True, "checkpoint.parquet")
    assert len(rows(store)) == pl.read_delta(store.url).height == 29


def test_a_table_that_was_deleted_is_not_committed_to(store):
    commit(store, n=[1])
    transaction, _ = begin(store, HOUR + 1, n=[2])
    shutil.rmtree(store.url_of("_delta_log"))
    with pytest.raises(LakeError, match="not built yet"):
        transaction.commit()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "01.json is missing"), (b"{", "01.json is damaged"), (b'{"protocol":{"minReaderVersion":3}}', "features")],
)
def test_a_log_that_cannot_be_read_is_named(store, content, message):
    commit(store, n=[1])
    commit(store, HOUR + 1, n=[2])
    key = f"_delta_log/{1:020}.json"
    store.write(key, content) if content else store.delete([key])
    with pytest.raises(CxError, match=message):
        rows(store)
