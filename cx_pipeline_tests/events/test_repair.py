"""What people and other tools do to a lake or an archive, and how the next run puts it right."""

import gzip
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import cx_pipeline as cx
from cx_pipeline_tests.support.archives import HOUR, numbered, parquet_bytes

KEEPING = 'keep_replaced = "1h"'


def totals(site):
    return [site.read(table)["events"].sum() for table in ("severity_by_application", "daily_summary")]


def with_retained_rows(site):
    """Rows 1 and 2 are in a data file of their own, and their source file has gone."""
    gone = site.put("a", numbered([1, 2]))
    site.build()
    site.put("b", numbered([3, 4]))
    site.source.delete([gone])
    site.build()


@pytest.mark.parametrize("content", [b"", b"junk", gzip.compress(b"[1]"), gzip.compress(b"{}" * 99)[:-9]])
def test_damaged_and_stray_files_in_the_lakes_own_folders(site, cli, content):
    with_retained_rows(site)
    for table in site.lake.folders():
        for file in list(site.lake.files(f"{table}/_ledger")):
            site.lake.write(file.key, content)
        for folder in "_ledger", f"_ledger/{HOUR}", "_sweep", "_staged", "_failures", "_delta_log", "team_id=1":
            site.lake.write(f"{table}/{folder}/Thumbs.db", content)
    site.lake.write(f"events/_failures/{HOUR}", content)
    site.put("c", numbered([5]))
    assert "its source files changed" in cli("status").out
    site.build()
    assert (site.numbers(), totals(site), cli("status").code) == ([1, 2, 3, 4, 5], [5, 5], 0)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_force_restores_what_the_source_has_and_counts_the_rest(site, cli, is_damaged):
    with_retained_rows(site)
    for file in list(site.lake.files("events/team_id=1")):
        site.lake.write(file.key, b"not Parquet any more") if is_damaged else site.lake.delete([file.key])
    if not is_damaged:
        status = cli("status")
        assert (status.code, f"{HOUR}: damaged: " in status.out, "and 1 more are gone" in status.out) == (1, True, True)
    forced = cli("run", "--force")
    assert (forced.code, "2 rows cannot be restored" in forced.err) == (0, True)
    assert (site.numbers(), totals(site), cli("status").code) == ([3, 4], [2, 2], 0)


def test_retained_rows_outlive_the_loss_of_another_file(site, cli):
    with_retained_rows(site)
    site.lake.delete(file.key for file in site.lake.files("daily_summary/team_id=1"))
    for path in Path(site.lake.url_of("events/team_id=1")).rglob("*.parquet"):
        if 3 in pl.read_parquet(path)["data__n"].to_list():
            path.unlink()
    assert "2026-03-28: damaged" in cli("status").out
    forced = cli("run", "--force")
    assert (forced.code, "restored" in forced.err) == (0, False)
    assert (site.numbers(), totals(site), cli("status").code) == ([1, 2, 3, 4], [4, 4], 0)


@pytest.mark.parametrize(
    ("table", "condition", "expected"),
    [
        ("events", "data__n IN (1, 3)", [2, 3, 4]),
        ("events", "team_id = '1'", [3, 4]),
        ("severity_by_application", "events > 0", [1, 2, 3, 4]),
    ],
)
def test_an_outside_delete_makes_the_hour_stale(site, cli, table, condition, expected):
    with_retained_rows(site)
    DeltaTable(site.lake.url_of(table)).delete(condition)
    assert cli("status").code == 1
    assert site.build()["events"].rows == len(expected)
    assert (site.numbers(), totals(site), cli("status").code) == (expected, [len(expected)] * 2, 0)


def test_an_outside_restore_neither_loses_late_files_nor_doubles_merged_ones(site, cli):
    site.configure(KEEPING)
    old = site.put("a", numbered([1, 2]), age=60)
    site.build()
    version = DeltaTable(site.lake.url_of("events")).version()
    site.put("merged", numbered([1, 2, 3], labels={"new": 1}))
    site.source.delete([old])
    site.put("merged", numbered([1, 2, 3]))
    site.put("c", numbered([4], labels={"new": 1}, hour="2026-03-28T09"), hour="2026-03-28T09")
    assert cli("run").code == 0
    DeltaTable(site.lake.url_of("events")).restore(version)
    assert "2026-03-28T08 to 2026-03-28T09: stale: another tool" in cli("status").out
    assert cli("run").code == 0
    assert (site.numbers(), totals(site), cli("status").code) == ([1, 2, 3, 4], [4, 4], 0)


def test_a_reader_outlives_a_rebuild_by_default(site):
    Path("cx_pipeline.toml").write_text("source = 'source'\nlake = 'lake'")
    site.put("a", numbered([1]))
    cx.build_hour(cx.load_settings(), HOUR)
    long_query = cx.scan(site.settings, "events")
    cx.build_hour(cx.load_settings(), HOUR, force=True)
    assert long_query.collect().height == 1


def test_every_parquet_file_is_read_or_named(any_site, cli):
    any_site.put("a", numbered([1]))
    any_site.source.write("team_id=1/dt=2026-03-28/hr=08/b.PARQUET", parquet_bytes(numbered([2])))
    strays = ["dt=2026-03-28/hr=9", "dt=2026-03-28/hr=08/copy", "dt%3D2026-03-28/hr%3D08", "dt=2026-3-28/hr=08", "old"]
    for folder in [*(f"team_id=1/{stray}" for stray in strays), "team_id%3D2", "team_id=1/_temporary"]:
        any_site.source.write(f"{folder}/x.parquet", b"")
    assert "are not read (6): team_id%3D2/x.parquet, " in cli("run").err
    assert any_site.numbers() == [1, 2]
    assert "are not read (6)" in cli("status").err
    any_site.configure('skip_files = ["x.parquet"]')
    assert cli("status").err == ""


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)  # SeaweedFS keeps an emptied folder
def test_mirror_does_not_follow_a_whole_team_out_unless_forced(any_site):
    any_site.configure('on_source_loss = "mirror"')
    any_site.put("a", numbered([1]))
    gone = any_site.put("a", numbered([2]), team="2")
    any_site.build()
    any_site.source.delete([gone])
    if Path(team := any_site.source.url_of("team_id=2")).exists():
        Path(team).rename("elsewhere")
    with pytest.raises(cx.CxError, match=r"Team 2 has vanished .* `cx-pipeline run --force`"):
        any_site.build()
    assert any_site.numbers() == [1, 2]
    any_site.build(force=True)
    assert any_site.numbers() == [1]


def test_team_ids_read_back_as_written(any_site, cli):
    teams = sorted(["a=b", "a*", "a%20b", "100%", "a b", "a+b", "NULL", "__HIVE_DEFAULT_PARTITION__", "é?#[1]"])
    for team in teams:
        any_site.put("a", numbered([1]), team=team)
    any_site.build()
    for table in "events", "severity_by_application", "daily_summary":
        assert sorted(any_site.read(table)["team_id"]) == teams
    for table in "events", "raw":
        answer = cli("sql", f"SELECT team_id FROM {table} ORDER BY 1", "--format", "csv")
        assert answer.out.splitlines()[1:] == teams
    assert cli("status").code == 0
