"""The guards around what deltalake would let through."""

import os
import time
from datetime import timedelta

import msgspec
import polars as pl
import pytest

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.cleanup import sweep
from cx_pipeline.lake.retries import LostRaceError
from cx_pipeline.lake.schema_changes import claim_columns
from cx_pipeline.lake.table import HOURLY, Table
from cx_pipeline.lake.transaction import Transaction
from cx_pipeline.storage import open_store

HOUR = parse_hour("2026-03-28T08")
SCHEMA = {"n": pl.Int64()}


class NoLedger(msgspec.Struct):
    pass


@pytest.fixture
def table(tmp_path):
    return Table("t", open_store(str(tmp_path / "t")))


def begin(table, hour=HOUR, **columns):
    snapshot = table.open_or_create(SCHEMA, HOURLY)
    change = Transaction(snapshot, hour, snapshot.token(hour), inputs=1)
    change.add("1", pl.LazyFrame(columns))
    return change


def rows(table):
    snapshot = table.open()
    return snapshot.scan(snapshot.files(HourRange())).drop(HOURLY).collect().sort("n").to_dicts()


def test_a_late_create_does_not_replace_the_table(table, monkeypatch):
    begin(table, n=[1]).commit(NoLedger())
    answers, really_open = [None], table.open
    monkeypatch.setattr(table, "open", lambda: answers.pop() if answers else really_open())
    assert table.open_or_create({"other": pl.String()}, HOURLY).schema == SCHEMA
    assert rows(table) == [{"n": 1}]


def test_a_commit_keeps_the_columns_that_another_run_added_meanwhile(table):
    slow = begin(table, n=[1])
    claim_columns(table.open(), lambda snapshot: ({"m": pl.String()}, {}))
    begin(table, HOUR + 1, n=[2], m=["x"]).commit(NoLedger())
    slow.commit(NoLedger())
    assert rows(table) == [{"n": 1, "m": None}, {"n": 2, "m": "x"}]


@pytest.mark.parametrize("columns", [{"n": ["text"]}, {"n": [1], "unclaimed": [1]}])
def test_a_file_that_does_not_fit_the_schema_is_refused(table, columns):
    with pytest.raises(LakeError, match="has no column"):
        begin(table, **columns)


def test_a_file_that_is_gone_is_not_committed(table):
    change = begin(table, n=[1])
    table.store.delete(change.added)
    with pytest.raises(FileVanishedError):
        change.commit(NoLedger())
    assert rows(table) == []


def test_of_two_changes_from_one_token_only_one_commits(table):
    first, second = begin(table, n=[1]), begin(table, n=[2])
    first.commit(NoLedger())
    with pytest.raises(LostRaceError):
        second.commit(NoLedger())
    assert rows(table) == [{"n": 1}]


def test_the_sweep_spares_what_may_yet_be_committed_for_a_day(table):
    def files_after_sweep():
        sweep(table.open(), HOUR, timedelta())
        return {file.key for file in table.store.files("team_id=1")}

    doomed, winner = begin(table, n=[1]), begin(table, n=[2])
    assert files_after_sweep() == {*doomed.added, *winner.added}
    winner.commit(NoLedger())
    running = begin(table, n=[3])
    assert files_after_sweep() == {*winner.added, *running.added}
    for key in winner.added + running.added:
        os.utime(table.store.url_of(key), (time.time() - 90_000,) * 2)
    assert files_after_sweep() == {*winner.added}


def test_all_tokens_are_read_at_once_across_checkpoints(root):
    table, expected = Table("t", open_store(root)), {}
    assert table.tokens() == {}
    for n in range(13):
        change = begin(table, HOUR + n % 11, n=[n])
        change.commit(NoLedger())
        expected[str(change.period)] = change.token
    assert any(file.key.endswith("checkpoint.parquet") for file in table.store.files("_delta_log"))
    assert table.tokens() == expected
