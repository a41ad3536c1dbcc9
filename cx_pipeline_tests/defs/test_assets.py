"""The graph, and what its runs report."""

import subprocess
import sys

import dagster as dg
import polars as pl
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline.pipeline.loading import load_settings
from cx_pipeline_tests.support.archives import event, numbered
from cx_pipeline_tests.support.runs import materializations

KEY = "2026-03-28-08:00"


def run(site, instance, **options):
    job = build_definitions(site.settings).resolve_job_def("build_hour")
    selection = [dg.AssetKey("events"), dg.AssetKey("severity_by_application")]
    return job.execute_in_process(
        partition_key=KEY, instance=instance, raise_on_error=False, asset_selection=selection, **options
    )


def metadata(result, asset):
    [materialization] = materializations(result, asset)
    return {name: value.value for name, value in materialization.metadata.items()}


def failed_checks(result):
    return {check.check_name: check for check in result.get_asset_check_evaluations() if not check.passed}


def test_the_definitions_load_with_no_settings_and_write_nothing(tmp_path):
    code = "import dagster, cx_pipeline.definitions as d; dagster.Definitions.validate_loadable(d.defs)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(tmp_path.iterdir()) == []


def test_the_graph():
    definitions = build_definitions(load_settings())
    specs = definitions.resolve_all_asset_specs()
    assert {spec.key.to_user_string(): [dep.asset_key.to_user_string() for dep in spec.deps] for spec in specs} == {
        "raw": [],
        "events": ["raw"],
        "access_log": ["events"],
        "severity_by_application": ["events"],
        "volume_by_subsystem": ["events"],
        "error_patterns": ["events"],
        "field_usage": ["events"],
        "daily_summary": ["severity_by_application"],
        "spikes": ["severity_by_application", "error_patterns"],
        "search_index": ["events"],
        "orders": ["events"],
        "order_items": ["events"],
        "requests_5m": ["events"],
        "items_sold": ["order_items"],
    }
    assert all(spec.description and spec.kinds and spec.group_name != "default" for spec in specs)
    automation = [*definitions.sensors, *definitions.schedules]
    assert {item.name: item.default_status.value for item in automation} == dict.fromkeys(
        ["new_partitions", "late_files", "changed_days", "dead_runs", "hourly", "retention"], "RUNNING"
    )


def test_a_run_reports_its_tables(any_site, instance):
    any_site.put(
        "a", [event({"http": {"durationMs": 1}}, "![x](http://a)|", logid="1"), event({}, None, logid="2", severity=5)]
    )
    result = run(any_site, instance)
    events, severity = metadata(result, "events"), metadata(result, "severity_by_application")
    assert (result.success, failed_checks(result)) == (True, {})
    assert (events["rows"], events["files"], events["new_column_names"]) == (2, 1, "data__http__duration_ms")
    assert events["bytes"] == sum(file.size for file in any_site.lake.files("events/team_id=1"))
    descriptions = {column.name: column.description for column in events["dagster/column_schema"].columns}
    assert descriptions["data__http__duration_ms"] == "data.http.durationMs"
    [origin] = events["dagster/column_lineage"].deps_by_column["data__http__duration_ms"]
    assert origin == dg.TableColumnDep(dg.AssetKey("raw"), "src_obj__user_data")
    assert r"| \!\[x\]\(http\:\/\/a\)\| | Info | 1 |" in severity["preview"]
    assert "|  | Error | 1 | 2 | 1 |" in severity["preview"]


def test_a_local_run_needs_nothing_of_aws(site, instance, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    site.put("a", numbered([1]))
    assert run(site, instance).success


def test_force_is_a_run_setting(site, instance):
    site.put("a", numbered([1]))
    run(site, instance)
    assert metadata(run(site, instance), "events")["source_files_read"] == 0
    forced = run(site, instance, run_config={"ops": {"events": {"config": {"force": True}}}})
    assert (
        metadata(forced, "events")["source_files_read"],
        metadata(forced, "severity_by_application")["changed"],
    ) == (1, True)
    assert site.numbers() == [1]


def test_an_unreadable_file_fails_the_run_with_its_cause(site, instance):
    key = site.put("a", b"cut")
    [failure] = run(site, instance).get_step_failure_events()
    assert f"{key}: it is cut off" in failure.step_failure_data.user_failure_data.description


def test_a_derived_table_is_not_green_before_its_events(site, instance):
    site.put("a", numbered([1]))
    site.flatten("2026-03-28T09")
    job = build_definitions(site.settings).resolve_job_def("build_hour")
    with pytest.raises(dg.Failure, match="events, which is not built for 2026-03-28T08"):
        job.execute_in_process(
            partition_key=KEY, instance=instance, asset_selection=[dg.AssetKey("severity_by_application")]
        )


def test_each_warning_fires_on_its_own_trouble(site, instance):
    site.put("a", numbered(range(3)))
    site.flatten()
    site.put("b", [event("not {js}", logid="id-1"), event({"n": "text"}, timestamp="2026-03-28T09:00:00")])
    result = run(site, instance)
    figures = {
        name: {key: value.value for key, value in check.metadata.items()}
        for name, check in failed_checks(result).items()
    }
    assert figures == {
        "unparsed_payloads": {"unparsed": 1, "share": 0.2},
        "schema_drift": {"new_fields": 0, "siblings": "data__n__string", "overflow_share": 0.0},
        "repeated_logid": {"repeated": 1, "across_files": 1},
        "timestamps_in_hour": {"outside_hour": 1, "without_time": 0},
    }
    assert result.success
    assert {(check.partition, check.severity.value) for check in failed_checks(result).values()} == {(KEY, "WARN")}


def test_rows_that_were_lost_behind_our_back_fail_the_checks(site, instance):
    site.put("a", numbered(range(3)))
    site.build()
    [path] = [site.lake.url_of(file.key) for file in site.lake.files("events/team_id=1")]
    pl.read_parquet(path, hive_partitioning=False).head(2).write_parquet(path)
    failed = failed_checks(run(site, instance))
    assert {name: check.severity.value for name, check in failed.items()} == {
        "rows_reconcile": "ERROR",
        "totals_equal_events": "ERROR",
    }
