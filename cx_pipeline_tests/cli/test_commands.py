"""`run`, `status` and `init`, as a user meets them."""

import json
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

import cx_pipeline as cx
from cx_pipeline.archive import survey
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.pipeline.backlog import find_backlog
from cx_pipeline_tests.support.archives import HOUR, event, numbered, parquet_bytes
from cx_pipeline_tests.support.proxy import Fault


def json_rows(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_hour_does_not_stop_the_others(site, cli, jobs):
    site.put("a", numbered([1, 2]), hour="2026-03-28T07")
    key = site.put("bad", b"cut")
    site.put("a", numbered([3]), hour="2026-03-28T09")
    site.put("a", numbered([4]), hour="2026-03-29T00")
    outcome = cli("run", "--from", "2026-03-28", "--to", "2026-03-28", "--jobs", jobs, "--format", "json")
    assert [(row["hour"][-2:], row["state"], row["events"]) for row in json_rows(outcome)] == [
        ("07", "built", 2),
        ("08", "failed", 0),
        ("09", "built", 1),
    ]
    assert (outcome.code, site.numbers()) == (1, [1, 2, 3])
    assert f"{key}: it is cut off" in outcome.err
    assert "Traceback" not in outcome.err


def test_the_drift_warning_names_its_table_and_outlives_a_late_file(site, cli):
    site.put("a", [event({"status": 200, "ms": 1, "Ms": 2}, logid="a"), event({"status": "timeout"}, logid="b")])
    site.build()
    site.put("b", [event({"status": 200}, logid="c")])
    said = cli("run").err
    assert "events, schema_drift: Values of a second kind are in data.status" in said
    assert "Only letter case tells apart data.ms and data.Ms" in said


def test_verbose_logs_each_stage(site, cli):
    site.put("a", numbered([1]))
    assert "events, 2026-03-28T08: 1 to write" in cli("run", "--verbose").err
    assert cli("run", "--force").err == ""


def test_hours_share_runs_that_pass_over_empty_hours_only(site):
    site.configure("hours_per_run = 4")
    for hour in 0, 1, 3, 4, 5, 6, 20:
        site.put("a", numbered([hour]), hour=f"2026-03-28T{hour:02}")
    site.build("2026-03-28T05")
    ranges = find_backlog(site.settings, HourRange(), force=False).hour_ranges(site.settings.hours_per_run)
    assert [[hour.start.hour for hour in hours] for hours in ranges] == [[0, 1, 3], [4], [6], [20]]


def test_init_lowers_hours_per_run_for_a_large_archive(site, cli, monkeypatch):
    monkeypatch.setattr(survey, "_BYTES_PER_RUN", 3 * len(rows := parquet_bytes(numbered([1]))))
    site.put("a", rows)
    cli("init", site.source.url, "--force")
    assert cx.load_settings().hours_per_run == 3


def test_a_rerun_builds_nothing_unless_forced(site, cli):
    site.put("a", numbered([1]))
    site.build()
    assert "Hours built: 0, with 0 events. Already built: 1." in cli("run").out
    assert "Hours built: 1, with 1 events. Already built: 0." in cli("run", "--force").out
    assert (site.numbers(), cli("status").code) == ([1], 0)


def test_an_empty_range_succeeds_with_no_rows(site, cli):
    site.put("a", numbered([1]))
    outcome = cli("run", "--last", "2h")
    assert (outcome.code, "holds no files" in outcome.err, site.read().height) == (0, True, 0)


def test_status_gives_each_hours_state_and_reason(site, cli):
    hours = [f"2026-03-28T0{n}" for n in range(5)]
    for hour in hours:
        site.put("a", numbered([1]), hour=hour)
    site.put("a", numbered([1]), hour=Hour.running() + 3)
    for hour in hours[:2]:
        site.build(hour)
    site.flatten(hours[2])
    site.put("late", late := parquet_bytes(numbered([2])), hour=hours[1])
    site.put("bad", b"cut", hour=hours[3])
    with pytest.raises(cx.CxError):
        site.flatten(hours[3])

    rows = json_rows(cli("status", "--format", "json"))
    assert [row["state"] for row in rows] == ["built", "stale", "stale", "unreadable", "missing", "waiting"]
    assert [row["bytes_to_read"] for row in rows[:3]] == [0, len(late), 0]
    assert "severity_by_application" in rows[2]["reason"]
    grid = cli("status", "--to", "2026-03-28T05")
    assert (grid.code, grid.out.splitlines()[1].rstrip()) == (1, "2026-03-28  #  S  S  !  M  .")
    assert "bad.parquet: it is cut off" in grid.out
    assert cli("status", "--to", hours[0]).code == cli("status", "--last", "1h").code == 0


def test_init_finds_the_archive_and_writes_settings_that_work(any_site, cli):
    Path("cx_pipeline.toml").unlink()
    for team, day in ("7", "2026-03-28"), ("9", "2026-03-30"):
        any_site.source.write(f"cx/parquet/v1/team_id={team}/dt={day}/hr=08/a.parquet", parquet_bytes(numbered([1])))
    outcome = cli("init", any_site.source.url, "--lake", any_site.lake.url)
    assert "Teams:    7, 9\nDays:     2026-03-28 to 2026-03-30\n" in outcome.out
    settings = cx.load_settings()
    assert (settings.source, str(settings.start)) == (any_site.source.url_of("cx/parquet/v1"), "2026-03-28")
    assert cx.flatten_hour(settings, HOUR).rows == 1
    assert "exists already" in cli("init", any_site.source.url).err


def test_init_writes_no_settings_when_the_lake_cannot_be_written(s3_site, proxy, cli):
    s3_site.put("a", numbered([1]))
    Path("cx_pipeline.toml").unlink()
    proxy.fault_for = lambda request: Fault(403, "AccessDenied") if request.method == "PUT" else None
    outcome = cli("init", s3_site.source.url, "--lake", s3_site.lake.url)
    assert (outcome.code, "access is denied" in outcome.err, Path("cx_pipeline.toml").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "s3://no-such-bucket"], "the bucket does not exist"),
        (["--lake", "s3://no-such-bucket"], "the bucket does not exist"),
        (["--source", "wrong/prefix"], "No team_id=… folder is in"),
        (["--from", "2026-03-28T25"], "is not an hour"),
        (["--from", "2999-01-01"], "has not begun"),
        (["--to", "2019-01-01"], "before the setting start"),
        (["--last", "3h", "--to", HOUR], "not both"),
        (["--config", "nowhere.toml"], "Cannot read the settings file"),
    ],
)
def test_bad_input_gets_one_line(s3_site, cli, arguments, message):
    s3_site.put("a", numbered([1]))
    outcome = cli("run", *arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err


def test_denied_access_a_missing_profile_and_no_credentials(s3_site, proxy, cli, monkeypatch):
    proxy.fault_for = lambda request: Fault(403, "AccessDenied")
    assert "access is denied" in cli("run").err
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no AWS credentials were found" in cli("run").err
    s3_site.configure('lake_s3 = {profile = "nobody"}')
    assert "(nobody) could not be found" in cli("run").err


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import cx_pipeline", "dagster polars boto3 pyarrow"),
        (
            "from cx_pipeline.cli.app import app; app(['--help'], standalone_mode=False)",
            "dagster polars boto3 pyarrow duckdb",
        ),
        ("from cx_pipeline import *", "dagster boto3"),
    ],
)
def test_slow_libraries_load_only_when_needed(code, unwanted):
    check = f"{code}; import sys; assert not (found := set({unwanted.split()}) & set(sys.modules)), found"
    subprocess.run([sys.executable, "-c", check], check=True, stdout=subprocess.DEVNULL)


def test_init_searches_for_an_archive_under_an_unusual_prefix(any_site, cli):
    Path("cx_pipeline.toml").unlink()
    key, rows = "team_id=7/dt=2026-03-28/hr=08/a.parquet", parquet_bytes(numbered([1]))
    for name in f"prod/logs/cx/parquet/v1/{key}", f"tables/events/{key}", "tables/events/_delta_log/0.json":
        any_site.source.write(name, rows)
    assert cli("init", any_site.source.url, "--lake", any_site.lake.url).code == 0
    assert cx.load_settings().source == any_site.source.url_of("prod/logs/cx/parquet/v1")
    any_site.source.write(f"staging/{key}", rows)
    assert "holds several archives" in cli("init", any_site.source.url, "--force").err


@pytest.mark.parametrize("command", ["run", "status", "sql select(1)", "find word", "fields", "report"])
def test_with_no_settings_and_no_demo_a_command_says_so(site, cli, command):
    Path("cx_pipeline.toml").unlink()
    outcome = cli(*command.split())
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert "There is no cx_pipeline.toml" in outcome.err


def test_the_demos_partitions_start_with_its_sample(site):
    Path("cx_pipeline.toml").unlink()
    assert cx.load_settings().start is None
    for folder in "team_id=1/dt=2026-03-29", "team_id=2/dt=2026-03-28":
        Path(".cx_demo/archive/cx/parquet/v1", folder).mkdir(parents=True)
    assert str(cx.load_settings().start) == "2026-03-28"


def test_a_commands_runs_are_listed_under_their_job_in_the_ui(site, cli, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    site.put("a", numbered([1]))
    cli("run", "--jobs", 1)
    as_the_ui_asks = dg.RunsFilter(
        job_name="build_hour", tags={".dagster/repository": "__repository__@cx_pipeline.definitions"}
    )
    with dg.DagsterInstance.from_config(str(home)) as instance:
        assert instance.get_runs_count(as_the_ui_asks) == 1


def test_a_source_below_or_outside_the_layout_is_explained(any_site, cli):
    key = any_site.put("a", numbered([1]))
    for depth in range(1, 5):
        outcome = cli("init", any_site.source.url_of("/".join(key.split("/")[:depth])), "--force")
        assert f"Give {any_site.source.url}, which" in outcome.err
    for loose in "flat/a.parquet", "days/dt=2026-03-28/hr=08/a.parquet":
        any_site.lake.write(loose, any_site.source.read(key))
    for given in "flat", "flat/a.parquet", "days":
        outcome = cli("init", any_site.lake.url_of(given), "--force")
        assert (outcome.code, "below a folder as team_id=ID/dt=YYYY-MM-DD/hr=HH" in outcome.err) == (1, True)
