"""The project's own dagster.yaml and workspace.yaml, under `dagster dev`, on S3."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pytest

from cx_pipeline import CxError
from cx_pipeline.hours import Hour
from cx_pipeline_tests.support.archives import HOUR, Site, numbered
from cx_pipeline_tests.support.runs import colours, run_range
from cx_pipeline_tests.support.servers import free_port, running, wait_until

PROJECT = Path(__file__).parents[2]
FAILED = "2026-03-27T08"
SETTINGS = 'debounce = "1s"\n[[aggregates]]\nname = "mine"\n'


@pytest.mark.daemon
def test_new_hours_late_files_failed_hours_and_edited_settings_are_seen_to(bucket, tmp_path, monkeypatch):
    def events_by(table, *columns):
        with suppress(CxError, FileNotFoundError):
            sums = site.read(table).select(*columns, "events").group_by(columns).sum()
            return {row[:-1]: row[-1] for row in sums.rows()}
        return None

    def wait_for(table, expected):
        wait_until(lambda: events_by(table, "team_id", "dt") == expected, f"{expected} in {table}", seconds=400)

    site, recent = Site(f"s3://{bucket}"), Hour.running() + -1
    site.configure(SETTINGS)
    shutil.copy(PROJECT / "dagster.yaml", tmp_path)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    site.put("a", numbered([6, 7]), hour=FAILED)
    site.build(FAILED)
    site.put("m", numbered([1]))
    # Unlike `dagster-daemon` alone, this never reloads the definitions.
    dev = [Path(sys.executable).with_name("dagster"), "dev", "-w", PROJECT / "workspace.yaml", "-p", free_port()]
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        bad = site.put("bad", b"cut", hour=FAILED)
        run_range(site, instance, FAILED, FAILED)
        assert colours(site, instance, "events") == [[], [FAILED]]
        site.source.delete([bad])
        with running(dev):
            green = [[FAILED, HOUR], []]
            wait_until(lambda: colours(site, instance, "mine") == green, "two green hours", seconds=400)
            assert colours(site, instance, "events") == green
            site.configure(SETTINGS + 'filter = "data.n != 7"')
            site.put("a-sorts-first", numbered([2, 3]))
            site.put("a", numbered([4]), hour=recent)
            site.put("a", numbered([5]), hour=recent, team="2")
            expected = {("1", HOUR[:10]): 3, ("1", str(recent.day)): 1, ("2", str(recent.day)): 1}
            wait_for("mine", expected | {("1", FAILED[:10]): 1})
            wait_for("daily_summary", expected | {("1", FAILED[:10]): 2})
    assert site.numbers() == [1, 2, 3, 4, 5, 6, 7]
