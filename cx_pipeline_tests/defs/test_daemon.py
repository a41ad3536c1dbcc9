"""The project's own dagster.yaml and workspace.yaml, under a real daemon, on S3."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from cx_pipeline import CxError
from cx_pipeline.hours import Hour
from cx_pipeline_tests.support.archives import HOUR, Site, numbered
from cx_pipeline_tests.support.servers import running, wait_until

PROJECT = Path(__file__).parents[2]


@pytest.mark.daemon
def test_new_hours_late_files_and_new_teams_arrive_by_themselves(bucket, tmp_path, monkeypatch):
    def events_by(table, *columns):
        with suppress(CxError, FileNotFoundError):
            sums = site.read(table).select(*columns, "events").group_by(columns).sum()
            return {row[:-1]: row[-1] for row in sums.rows()}
        return None

    def wait_for(table, columns, expected):
        wait_until(lambda: events_by(table, *columns) == expected, f"{expected} in {table}", seconds=240)

    site, recent = Site(f"s3://{bucket}"), Hour.running() + -1
    site.configure('debounce = "1s"')
    shutil.copy(PROJECT / "dagster.yaml", tmp_path)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    site.put("m", numbered([1]))
    with running([Path(sys.executable).with_name("dagster-daemon"), "run", "--workspace", PROJECT / "workspace.yaml"]):
        wait_for("severity_by_application", ["team_id", "dt"], {("1", HOUR[:10]): 1})
        site.put("a-sorts-first", numbered([2, 3]))
        site.put("a", numbered([4]), hour=recent)
        site.put("a", numbered([5]), hour=recent, team="2")
        expected = {("1", HOUR[:10]): 3, ("1", str(recent.day)): 1, ("2", str(recent.day)): 1}
        wait_for("severity_by_application", ["team_id", "dt"], expected)
        wait_for("daily_summary", ["team_id", "dt"], expected)
    assert site.numbers() == [1, 2, 3, 4, 5]
