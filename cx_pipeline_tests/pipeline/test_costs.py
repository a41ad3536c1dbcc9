"""Budgets of S3 requests and of Dagster's storage."""

import dagster as dg
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline.hours import Hour, parse_hour
from cx_pipeline.lake import log
from cx_pipeline.lake.log import CHECKPOINT_INTERVAL
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event, numbered
from cx_pipeline_tests.support.proxy import Fault
from cx_pipeline_tests.support.runs import materializations, run_range, tick

pytestmark = pytest.mark.budgets


def requests_of(proxy, work):
    log.read_listed.cache_clear()  # as in a new process
    proxy.requests.clear()
    work()
    return len(proxy.requests)


def test_a_new_hour_a_late_file_and_a_range_stay_in_budget_whatever_the_length_of_the_log(s3_site, proxy, cli):
    def cost(name, first, count=1):
        for n in range(first, first + count):
            s3_site.put(name, numbered([n], hour=start + n), hour=start + n)
        return requests_of(proxy, lambda: cli("run", "--from", start + first, "--to", start + (first + count - 1)))

    start = parse_hour("2026-03-28T00")
    assert cost("a", 0, 24) <= 60 * 24
    for n in range(24, 29):  # ten commits, so every table writes a checkpoint
        assert max(cost("a", n), cost("late", n)) <= 250
    assert s3_site.read("daily_summary")["events"].sum() == 34


def test_hours_with_no_files_cost_no_requests(s3_site, proxy):
    s3_site.put("a", numbered([1]))
    s3_site.build()
    short, long = (
        requests_of(proxy, lambda last=last: run_range(s3_site, None, "2026-03-29T00", last))
        for last in ("2026-03-29T01", "2026-03-29T23")
    )
    assert short == long


def test_quiet_sensors_over_ten_teams_stay_in_budget(s3_site, proxy):
    hours = [Hour.running() + -age for age in (1, 30, 900)]
    for hour in hours:
        for team in range(10):
            s3_site.put("a", numbered([team]), hour=hour, team=str(team))
        s3_site.build(hour)
    while len(RunContext(s3_site.settings).events.snapshot.log.tail) < CHECKPOINT_INTERVAL:  # the longest tail
        s3_site.build(hours[0], force=True)
    definitions, an_hour = build_definitions(s3_site.settings), 0
    with dg.DagsterInstance.ephemeral() as instance:
        for sensor in definitions.sensors:
            first = tick(definitions, sensor.name, instance)
            proxy.requests.clear()
            assert first.run_requests == tick(definitions, sensor.name, instance, first.cursor).run_requests == []
            an_hour += len(proxy.requests) * 3600 / sensor.minimum_interval_seconds
    assert an_hour <= 4800  # the rest of 5,000 is the schedule's


def test_a_wide_table_records_its_columns_only_when_they_change(site):
    site.put("a", [event({f"field_{app}_{n}": n for n in range(400)}, f"app-{app}") for app in range(5)])
    with dg.DagsterInstance.ephemeral() as instance:
        [first] = materializations(run_range(site, instance, HOUR, HOUR), "events")
        site.put("b", [event({"field_0_0": 1})])
        [second] = materializations(run_range(site, instance, HOUR, HOUR), "events")
    assert len(first.metadata["dagster/column_schema"].value.columns) > 2000
    assert len(dg.serialize_value(second)) < 20_000


@pytest.mark.parametrize("name", ["cx_source_s3", "cx_lake_s3"])
def test_a_runs_configuration_reaches_each_s3_resource(s3_site, proxy, name):
    s3_site.put("a", numbered([1]))
    s3_site.configure("start = 2026-03-28")
    proxy.requests.clear()
    proxy.fault_for = lambda request: None if request.key_id else Fault(503, "SlowDown")
    config = {"resources": {name: {"config": {"use_unsigned_session": True, "max_attempts": 1}}}}
    assert not run_range(s3_site, None, HOUR, HOUR, run_config=config).success
    unsigned = [request.path for request in proxy.requests if not request.key_id]
    assert {"source" in path for path in unsigned} == {name == "cx_source_s3"}
    assert len(unsigned) < 20  # each was tried once
