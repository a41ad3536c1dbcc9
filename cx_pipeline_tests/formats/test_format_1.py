"""A lake that release 0.1.0 wrote keeps opening, whole."""

import json
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from cx_pipeline.fields.named import BUILT_IN
from cx_pipeline_tests.events.test_recovery import KILLED_BUILD, RACER, race
from cx_pipeline_tests.formats.write_lake import BUILT_AT, HOURS, SETTINGS, rows_of
from cx_pipeline_tests.support.archives import event, numbered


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


def originals_of(row):
    """A row with each sibling's value in the place of its plain column's."""
    originals = {}
    for name, value in row.items():
        if name.startswith("data__"):
            stem, _, kind = name.rpartition("__")
            is_sibling = kind in ("string", "long", "double")
            if is_sibling or name not in originals:
                originals[stem if is_sibling else name] = value
    return {name: value for name, value in row.items() if not name.startswith("data__")} | originals


def same_events(site, stored):
    """Plain columns may have gained copies, and numbers another column. Every original must be as it was."""
    now, then = (
        sorted(rows, key=identity) for rows in (rows_of(site.read().drop(BUILT_IN, strict=False)), stored["events"])
    )
    return [originals_of(row) for row in now if identity(row) in set(map(identity, then))] == list(
        map(originals_of, then)
    )


def identity(row):
    return row["source_file"], row["source_row"]


def assert_upgraded(site, stored, cli):
    assert (cli("run", "--jobs", 1).code, cli("status").code) == (0, 0)
    assert same_events(site, stored)
    outside = pl.read_delta(site.lake.url_of("events"))
    assert (outside["data__status"].sum(), outside["data__ms"].sum()) == (4 * 200 + 503 + 500, 13.5)
    assert (outside["data__ok"].count(), sorted(outside["data__note"].drop_nulls())) == (5, ["-", "-", "404"])


def test_every_row_reads_as_it_was_written(site, stored):
    assert len(site.read()) == len(stored["events"]) == 19
    assert same_events(site, stored)
    others = [table for table in stored if table != "events"]
    assert all_rows(site, others) == {table: stored[table] for table in others}
    assert (site.read()["data__status"].sum(), site.read()["data__ms"].sum()) == (4 * 200 + 503 + 500, 13.5)


def test_the_upgrade_rewrites_only_the_files_that_break_the_new_rules(site, stored, cli):
    def files():
        return set(DeltaTable(site.lake.url_of("events")).file_uris())

    before = files()
    assert "Left to rewrite: " in cli("status").out
    assert_upgraded(site, stored, cli)
    kept = [[name for name in pl.read_parquet_schema(uri) if name.startswith("data__")] for uri in before & files()]
    assert sorted(kept) == [["data__n"], ["data__note"]]
    same = ["severity_by_application", "error_patterns", "daily_summary", "timings", "by_status", "numbers"]
    assert all_rows(site, same) == {table: stored[table] for table in same}


@pytest.mark.parametrize(
    "stage",
    [
        "cx_pipeline.lake.data_files:FileWriter write after 1",
        "cx_pipeline.lake.staging:Staging put after 1",
        "cx_pipeline.lake.transaction:Transaction commit_with_columns before 1",
        "cx_pipeline.lake.transaction:Transaction commit_with_columns after 1",
    ],
)
@pytest.mark.slow
def test_a_killed_upgrade_loses_nothing_and_is_finished_by_the_next_run(site, stored, cli, monkeypatch, stage):
    monkeypatch.setenv("BUILD", f"for hour in {HOURS}: cx.build_hour(cx.load_settings(), hour)")
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, *stage.split()]).returncode == -signal.SIGKILL
    assert same_events(site, stored)
    assert len(pl.read_delta(site.lake.url_of("events"))) == 19
    assert_upgraded(site, stored, cli)


@pytest.mark.slow
def test_an_upgrade_beside_a_process_that_builds_new_hours(site, stored, cli):
    new = [f"2026-03-30T{n:02}" for n in range(6)]
    for n, hour in enumerate(new):
        site.put("a", [event({"ms": 0, f"own_{n}": n}, hour=hour)], hour=hour)
    race(
        HOURS,
        new,
        program=RACER.replace(
            'build(settings, sys.argv[1], force=sys.argv[2] == "force")',
            "for hour in sys.argv[1:]: build(settings, hour)",
        ),
    )
    assert same_events(site, stored)
    assert_upgraded(site, stored, cli)
    assert len(site.read()) == 19 + len(new)


def test_a_forced_build_keeps_the_retained_rows(site, stored):
    for hour in HOURS:
        site.build(hour, force=True)
    assert same_events(site, stored)


def test_a_merged_file_can_be_merged_again(site, stored):
    site.put("merged_again", numbered([1, 11, 2], hour=HOURS[1]), hour=HOURS[1])
    site.source.delete(["team_id=1/dt=2026-03-28/hr=09/merged.parquet"])
    site.build(HOURS[1])
    assert sorted(site.read()["data__n"].drop_nulls()) == [1, 2, 3, 11, 12]
