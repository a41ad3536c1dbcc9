"""What failed turns green by itself. The runs are real, since Dagster's colours come from their events."""

import dagster as dg
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs import tick as ticks
from cx_pipeline.defs.executing import open_instance
from cx_pipeline.defs.partitions import first_day
from cx_pipeline.errors import UnreadableFileError
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.pipeline.status import LakeStatus
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, numbered
from cx_pipeline_tests.support.runs import colours, run_range, run_requested, tick

OLD = 9 * 86_400
ONLY_BAD, NEVER_BUILT = "2026-03-28T09", "2026-03-28T10"


def requested(definitions, sensor, instance, cursor=None):
    return [str(parse_hour(one.partition_key)) for one in tick(definitions, sensor, instance, cursor).run_requests]


def test_failed_hours_turn_green_once_their_bad_files_go_however_old_they_are(site, instance):
    hours = [HOUR, ONLY_BAD, NEVER_BUILT]
    site.put("a", numbered([1]), age=OLD)
    site.build()
    site.put("a", numbered([2], hour=NEVER_BUILT), hour=NEVER_BUILT, age=OLD)
    bad = [site.put("bad", b"cut", hour=hour, age=OLD) for hour in hours]
    run_range(site, instance, HOUR, NEVER_BUILT)
    assert colours(site, instance, "events") == [[], hours]
    site.source.delete(bad)
    definitions = build_definitions(site.settings)
    results = [
        *run_requested(definitions, "late_files", instance),
        *run_requested(definitions, "new_partitions", instance),
    ]
    assert colours(site, instance, "events") == colours(site, instance, "field_usage") == [hours, []]
    for result in results:
        checks = [one for one in result.get_asset_check_evaluations() if one.asset_key == dg.AssetKey("events")]
        assert [check.passed for check in checks] == [True] * 5
    assert (len(results), site.numbers(), list(site.lake.files("events/_failures"))) == (3, [1, 2], [])
    assert requested(definitions, "late_files", instance) == requested(definitions, "new_partitions", instance) == []
    assert not any(status.is_behind for status in LakeStatus(RunContext(site.settings)).of_range(HourRange()))

    bad = site.put("bad", b"cut", age=OLD)  # the same again does not wait for a back-off
    run_range(site, instance, HOUR, HOUR)
    site.source.delete([bad])
    assert requested(definitions, "late_files", instance) == [HOUR]


@pytest.mark.parametrize(
    ("sensor", "job", "key"),
    [("late_files", "build_hour", "2026-03-28-08:00"), ("changed_days", "build_day", "2026-03-28")],
)
def test_a_built_period_that_failed_for_another_cause_is_tried_again_with_back_off(site, instance, sensor, job, key):
    site.put("a", numbered([1]), age=OLD)
    site.build()
    definitions = build_definitions(site.settings)
    refused = {"resources": {"cx_lake_s3": {"config": {"aws_access_key_id": "dummy"}}}}
    options = {"partition_key": key, "instance": instance, "raise_on_error": False}
    definitions.resolve_job_def(job).execute_in_process(refused, **options)
    [request] = tick(definitions, sensor, instance).run_requests
    assert request.partition_key == key
    definitions.resolve_job_def(job).execute_in_process(refused, tags=request.tags, **options)
    assert "1 waiting to be tried again" in tick(definitions, sensor, instance).skip_message


def test_failed_hours_take_turns_without_waiting_for_the_walk_through_history(site, instance, monkeypatch):
    monkeypatch.setattr(ticks, "_FAILED_HOURS_A_TICK", 1)
    monkeypatch.setattr(ticks, "_HISTORY_SECONDS", -1)
    for hour in HOUR, ONLY_BAD:
        site.put("bad", b"cut", hour=hour, age=OLD)
    run_range(site, instance, HOUR, ONLY_BAD)
    definitions, cursor, found = build_definitions(site.settings), None, []
    for _ in range(3):
        result = tick(definitions, "new_partitions", instance, cursor)
        cursor, found = result.cursor, [*found, *(request.partition_key for request in result.run_requests)]
    assert found == ["2026-03-28-09:00", "2026-03-28-08:00", "2026-03-28-09:00"]


def test_the_command_turns_failed_hours_green_too(site, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    site.put("a", numbered([1]))
    site.build()
    bad = [site.put("bad", b"cut", hour=hour) for hour in (HOUR, ONLY_BAD)]
    assert cli("run").code == 1
    site.source.delete(bad)
    assert cli("run").code == 0
    with open_instance(tmp_path) as instance:
        assert colours(site, instance, "events") == [[HOUR, ONLY_BAD], []]
    assert "Hours built: 0" in cli("run").out


def test_the_first_day_is_kept_by_a_failed_hour_and_not_moved_by_a_stray_file(s3_site):
    s3_site.put("a", numbered([1]))
    s3_site.flatten()
    s3_site.lake.write("events/_ledger/2025-notes.txt", b"")
    assert str(first_day(s3_site.settings)) == "2026-03-27"
    bad = s3_site.put("bad", b"cut", hour="2026-03-10T08")
    with pytest.raises(UnreadableFileError):
        s3_site.flatten("2026-03-10T08")
    s3_site.source.delete([bad])
    assert str(first_day(s3_site.settings)) == "2026-03-09"
