"""Ticks against real files and a real Dagster instance. Runs are recorded as the daemon would record them."""

import time
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from cx_pipeline.archive.listing import Archive
from cx_pipeline.defs import build_definitions, requests
from cx_pipeline.defs import tick as ticks
from cx_pipeline.hours import Hour, parse_hour
from cx_pipeline.storage.s3 import S3Store
from cx_pipeline_tests.support.archives import HOUR, numbered
from cx_pipeline_tests.support.runs import tick

SETTLED = 600
DAY = 86_400


class Daemon:
    def __init__(self, site, instance):
        self.site, self.instance, self.cursors, self.keys = site, instance, {}, set()

    def tick(self, name, status=None):
        """The hours requested. Their runs are built, or else left in `status`."""
        self.last = tick(build_definitions(self.site.settings), name, self.instance, self.cursors.get(name))
        self.cursors[name] = self.last.cursor
        return [self.launch(request, status) for request in self.last.run_requests]

    def launch(self, request, status):
        assert request.run_key not in self.keys
        self.keys.add(request.run_key)
        create_run_for_test(
            self.instance, job_name="build_hour", tags=request.tags, status=status or dg.DagsterRunStatus.SUCCESS
        )
        if status is None:
            self.site.build(request.partition_key)
        return str(parse_hour(request.partition_key))

    def finish_runs(self):
        for run in self.instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
            self.site.build(run.tags["dagster/partition"])
            self.instance.report_run_canceled(run)


@pytest.fixture
def daemon(site, instance):
    return Daemon(site, instance)


@pytest.fixture
def clock(monkeypatch):
    """Moves time on by so many seconds."""
    skipped = []
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + sum(skipped))
    return skipped.append


def ago(hours):
    return str(Hour.running() + -hours)


def test_new_hours_in_any_team_come_newest_first_and_once(site, daemon):
    for hour, team in (HOUR, "1"), (ago(2), "2"), (ago(5), "1"), (ago(-3), "1"):
        site.put("a", numbered([1]), hour=hour, team=team, age=SETTLED)
    assert daemon.tick("late_files") == []
    assert daemon.tick("new_partitions") == [ago(2), ago(5), HOUR]
    observation = daemon.last.asset_events[-1]
    assert (observation.asset_key.path, observation.partition, observation.metadata["files"].value) == (
        ["raw"],
        "2026-03-28-08:00",
        1,
    )
    assert daemon.tick("new_partitions") == daemon.tick("late_files") == []
    assert daemon.last.skip_message == "No built hour that was looked at has changed."


def test_catch_up_is_measured_on_arrival(site, daemon):
    site.put("a", numbered([1]), age=3 * DAY)
    assert daemon.tick("new_partitions") == []
    assert "1 older than catch_up" in daemon.last.skip_message
    site.configure('catch_up = "all"')
    assert daemon.tick("new_partitions") == [HOUR]


def test_late_changed_and_vanished_files_and_new_settings_are_noticed(site, daemon):
    site.put("other", numbered([9]), hour="2026-03-01T00", age=9 * DAY)
    key = site.put("m", numbered([1]), age=SETTLED)
    site.build()
    for change in (
        lambda: site.put("a", numbered([2]), age=DAY),
        lambda: site.source.delete([key.replace("/m.", "/a.")]),
        lambda: site.put("m", numbered([3]), age=SETTLED),
        lambda: site.put("m", numbered([4]), team="new", age=SETTLED),
        lambda: site.configure('[[classifiers]]\nname = "c"\nfield = "raw_data"\npattern = "%{WORD:w}"'),
    ):
        change()
        assert (daemon.tick("new_partitions"), daemon.tick("late_files"), daemon.tick("late_files")) == ([], [HOUR], [])
    assert site.numbers() == [2, 3, 4]


def test_a_filling_hour_waits_but_not_for_ever(site, daemon):
    site.put("a", numbered([1]), hour=ago(0))
    assert daemon.tick("new_partitions") == []
    assert "still receiving files" in daemon.last.skip_message
    site.put("waited", numbered([2]), hour=ago(0), age=SETTLED)
    assert daemon.tick("new_partitions") == [ago(0)]


def test_history_is_bounded_and_never_delays_the_present(site, daemon, monkeypatch):
    monkeypatch.setattr(requests, "MOST_IN_FLIGHT", 2)
    history = [f"2026-03-{day}T08" for day in (28, 27, 26)]
    for hour in history:
        site.put("a", numbered([1]), hour=hour, age=SETTLED)
    assert daemon.tick("new_partitions", dg.DagsterRunStatus.STARTED) == history[:2]
    site.put("a", numbered([1]), hour=ago(1), age=SETTLED)
    assert daemon.tick("new_partitions", dg.DagsterRunStatus.STARTED) == [ago(1)]
    assert daemon.last.run_requests[0].tags["dagster/priority"] == "2"
    assert daemon.tick("new_partitions") == []
    daemon.finish_runs()
    assert daemon.tick("new_partitions") == history[2:]


def test_history_is_listed_in_steps_with_a_small_cursor(site, daemon, monkeypatch):
    monkeypatch.setattr(ticks, "_FILES_A_STEP", 2)
    site.configure('late_window = "1s"')
    hours = [ago(n) for n in range(3, 9)]
    for hour in hours:
        site.put("a", numbered([1]), hour=hour, age=SETTLED)
        site.build(hour)
        site.put("b", numbered([2]), hour=hour, age=SETTLED)
    found = [daemon.tick("late_files") for _ in range(8)]
    assert ([hour for requested in found for hour in requested], max(map(len, found))) == (hours, 2)
    assert len(daemon.cursors["late_files"]) < 300


def test_a_tick_that_runs_out_of_time_goes_on_later_and_still_sees_the_newest_hours(site, daemon, monkeypatch):
    monkeypatch.setattr(ticks, "_FILES_A_STEP", 1)
    hours, listings, listing = [ago(n) for n in range(2, 8)], [], Archive.try_files_in
    for hour in hours:
        for name in "ab":
            site.put(name, numbered([1]), hour=hour, age=SETTLED)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 7 * len(listings))
    monkeypatch.setattr(Archive, "try_files_in", lambda *arguments: listings.append(1) or listing(*arguments))
    found = daemon.tick("new_partitions")
    assert 0 < len(found) < len(hours)
    site.put("a", numbered([1]), hour=ago(1), age=SETTLED)
    later = [hour for _ in range(5) for hour in daemon.tick("new_partitions")]
    assert (later[0], found + later[1:]) == (ago(1), hours)


def test_the_deadline_is_checked_between_the_pages_of_a_slow_listing(s3_site, proxy, instance, monkeypatch):
    def slowly(request):
        """Each page takes 25 seconds by the clock below."""
        if "team_id=1/" in request.path:
            pages.append(request)

    for name in "abcdef":
        s3_site.put(name, numbered([1]), hour=ago(1))
    s3_site.configure('debounce = "0s"')
    definitions, pages, listing = build_definitions(s3_site.settings), [], S3Store._pages
    monkeypatch.setattr(S3Store, "_pages", lambda *given, **options: listing(*given, MaxKeys=1, **options))
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 25 * len(pages))
    proxy.fault_for = slowly
    result = tick(definitions, "new_partitions", instance)
    assert (len(pages), result.run_requests) == (2, [])
    proxy.fault_for = lambda request: None
    assert len(tick(definitions, "new_partitions", instance, result.cursor).run_requests) == 1


def test_new_settings_make_all_of_history_stale_at_once(site, daemon):
    hours = ["2026-03-28T08", "2025-03-28T08"]
    for hour in hours:
        site.put("a", numbered([1]), hour=hour, age=SETTLED)
        site.build(hour)
    assert daemon.tick("late_files") == daemon.tick("late_files") == []
    site.configure('[[aggregates]]\nname = "mine"')
    assert (daemon.tick("late_files"), daemon.tick("late_files")) == (hours, [])
    site.flatten(hours[1], force=True)
    assert daemon.tick("late_files") == hours[1:]


def test_a_failed_hour_backs_off_to_daily_and_is_tried_at_once_after_any_change(site, daemon, clock):
    def tries_after(seconds):
        clock(seconds)  # the runs keep their true times, so the seconds add up
        return len(daemon.tick("new_partitions", dg.DagsterRunStatus.FAILURE))

    site.put("a", b"cut", age=SETTLED)
    assert (tries_after(0), tries_after(0)) == (1, 0)
    assert "waiting to be tried again" in daemon.last.skip_message
    assert [tries_after(seconds) for seconds in (DAY / 2, 0, 0, 0, 0, 0)] == [1, 1, 1, 1, 1, 0]
    assert [tries_after(seconds) for seconds in (DAY / 2, 0, 0)] == [1, 1, 1]
    clock(-DAY)
    assert tries_after(0) == 0
    site.configure('max_silence = "3h"')
    assert (tries_after(0), tries_after(0)) == (1, 0)
    site.put("a", numbered([1]), age=SETTLED)
    assert daemon.tick("new_partitions") == [HOUR]


@pytest.mark.parametrize(
    "tags",
    [
        {"dagster/partition": "2026-03-28-08:00"},
        {requests.RANGE_START_TAG: "2026-03-27-20:00", requests.RANGE_END_TAG: "2026-03-28-08:00"},
    ],
)
def test_a_backfill_run_is_not_doubled(site, daemon, instance, tags):
    for hour in HOUR, "2026-03-28T09":
        site.put("a", numbered([1]), hour=hour, age=SETTLED)
    create_run_for_test(instance, job_name="__ASSET_JOB", tags=tags)
    assert (daemon.tick("new_partitions"), daemon.tick("new_partitions")) == (["2026-03-28T09"], [])
    assert "already queued or running" in daemon.last.skip_message


def test_a_source_with_no_archive_yet_is_a_quiet_tick(daemon):
    assert daemon.tick("new_partitions") == []
    assert "No team_id=… folder" in daemon.last.skip_message


def test_the_schedule_builds_the_closed_hour_unless_another_has(site, persistent_instance):
    instance = persistent_instance  # a schedule's context opens the instance anew
    daemon = Daemon(site, instance)

    def evaluate():
        definitions = build_definitions(site.settings)
        at = datetime(2026, 3, 28, 9, 5, tzinfo=UTC)
        with dg.build_schedule_context(
            instance, at, definitions.resources, definitions.get_repository_def()
        ) as context:
            return definitions.resolve_schedule_def("hourly").evaluate_tick(context)

    site.put("a", numbered([1]), age=SETTLED)
    [request] = evaluate().run_requests
    assert daemon.launch(request, dg.DagsterRunStatus.STARTED) == HOUR
    assert (evaluate().skip_message, daemon.tick("new_partitions")) == (f"{HOUR} is already queued or running.", [])
    daemon.finish_runs()
    assert evaluate().skip_message == f"{HOUR} is already built."
