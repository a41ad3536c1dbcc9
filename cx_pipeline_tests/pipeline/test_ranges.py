"""Many hours in one run: shared commits, and each hour's own outcome."""

import shutil
import signal
import subprocess
import sys

import dagster as dg
import msgspec
import pytest
from deltalake import DeltaTable

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs.partitions import hourly_partitions
from cx_pipeline.events.commit import prepare_commit
from cx_pipeline.events.plan import HourPlan, plan_hour
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.events.write import WrittenPart, write_part
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.transaction import Transaction, Update
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.events.test_recovery import KILLED_BUILD, once_before, race
from cx_pipeline_tests.support.archives import event, numbered
from cx_pipeline_tests.support.proxy import Fault
from cx_pipeline_tests.support.runs import colours, materializations, run_range
from cx_pipeline_tests.support.values import stray_files

HOURS = [f"2026-03-28T{n:02}" for n in range(6)]
TABLES = ["events", "severity_by_application", "volume_by_subsystem", "error_patterns", "field_usage"]
BUILD_RANGE = f"""
import sys
import cx_pipeline as cx
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline import build
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext

def build_range(first, last, force=False):
    context = RunContext(cx.load_settings())
    tables = [build.EVENTS_TABLE, *(table for table in downstream_tables(context.settings) if not table.daily)]
    for _, outcomes in build.build_periods(context, tables, list(map(parse_hour, {HOURS}[first:last])), force):
        assert not [one for one in outcomes.values() if isinstance(one, Exception)], outcomes
"""


def fill(site, hours=HOURS):
    for hour in hours:
        site.put("a", [event({"n": (n := HOURS.index(hour)), f"own_{n}": 1}, hour=hour)], hour=hour)


def assert_whole(site):
    assert site.numbers() == list(range(len(HOURS)))
    assert site.read("severity_by_application")["events"].to_list() == [1] * len(HOURS)
    assert stray_files(site) == []


def test_one_bad_hour_turns_only_itself_red_in_every_table(site):
    fill(site, HOURS[:5])
    key = site.put("bad", b"cut", hour=HOURS[2])
    good = [hour for hour in HOURS if hour != HOURS[2]]
    with dg.instance_for_test() as instance:
        result = run_range(site, instance, HOURS[0], HOURS[-1])
        assert [colours(site, instance, table) for table in TABLES] == [[good, [HOURS[2]]]] * len(TABLES)
        logged = [entry.user_message for entry in instance.all_logs(result.run_id)]
    assert any(f"events failed for {HOURS[2]}. " in line and key in line for line in logged)
    assert "events: committing 4 of them." in logged
    made = materializations(result, "events")
    assert [one.metadata["rows"].value for one in made] == [1, 1, 1, 1, 0]
    assert len({one.tags["dagster/data_version"] for one in made}) == len(good)
    checks = [check for check in result.get_asset_check_evaluations() if check.check_name == "rows_reconcile"]
    assert [(str(parse_hour(check.partition)), check.passed) for check in checks] == [(hour, True) for hour in good]
    assert len({check.target_materialization_data.storage_id for check in checks}) == len(good)
    assert DeltaTable(site.lake.url_of("field_usage")).version() == 1


def test_a_users_asset_runs_after_a_range_and_ours_are_materialized_once(site):
    fill(site)
    seen = []

    @dg.asset(deps=["events"], partitions_def=hourly_partitions(site.settings))
    def theirs(context) -> None:
        seen.extend(context.partition_keys)

    job = dg.Definitions.merge(build_definitions(site.settings), dg.Definitions([theirs])).resolve_job_def(
        "__ASSET_JOB"
    )
    keys = [parse_hour(hour).partition_key for hour in HOURS]
    tags = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
    result = job.execute_in_process(tags=tags, asset_selection=[dg.AssetKey("events"), theirs.key])
    assert seen == keys == [one.partition for one in materializations(result, "events")]


def test_with_no_start_the_partitions_begin_with_the_data_of_source_or_lake(site):
    old = site.put("a", numbered([1]), hour="2026-03-20T08")
    site.put("a", numbered([2]))
    site.put("a", numbered([3]), hour="1970-01-01T00")
    assert hourly_partitions(site.settings).get_first_partition_key() == "2026-03-19-00:00"
    site.flatten("2026-03-20T08")
    site.source.delete([old])
    shutil.rmtree(site.source.url_of("team_id=1/dt=2026-03-20"))
    assert hourly_partitions(site.settings).get_first_partition_key() == "2026-03-19-00:00"


def test_a_plan_is_written_in_parts_by_contexts_that_share_only_bytes(site):
    def sent(value, its_type):
        return msgspec.json.decode(msgspec.json.encode(value), type=its_type)

    hour, context = parse_hour(HOURS[0]), RunContext(site.settings)
    for n in range(3):
        site.put(f"{n}", [event({"n": n, f"own_{n}": n})], hour=hour)
    EVENTS_TABLE.prepare(context, [hour])
    plan, transaction = sent(plan_hour(context, hour), HourPlan), Transaction(context.events, HourRange.of(hour))
    parts = [sent(write_part(RunContext(site.settings), plan, [file]), WrittenPart) for file in plan.to_read]
    context.refresh()
    transaction.add(sent(prepare_commit(context, plan, parts), Update))
    assert (transaction.commit(), site.numbers(), site.flatten(hour).changed) == ([], [0, 1, 2], False)


@pytest.mark.parametrize(("commits", "kept"), [(1, 1), (7, 2), (15, 3)])
def test_a_killed_range_keeps_what_it_had_committed(site, monkeypatch, commits, kept):
    fill(site)
    monkeypatch.setenv("BUILD", f"{BUILD_RANGE}\nbuild.BATCH_BYTES = 1\nbuild_range(0, 6)")
    stage = ["cx_pipeline.lake.transaction:Transaction", "commit", "after", str(commits)]
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, *stage]).returncode == -signal.SIGKILL
    assert site.numbers() == list(range(kept))
    assert run_range(site, None, HOURS[0], HOURS[-1]).success
    assert_whole(site)


def test_overlapping_ranges_race_to_one_result(site):
    fill(site)
    racer = f"{BUILD_RANGE}\nprint(flush=True)\ninput()\nbuild_range(*map(int, sys.argv[1:]))"
    race(("0", "6", "1"), ("0", "4", "0"), ("2", "6", "1"), ("3", "4", "1"), program=racer)
    assert run_range(site, None, HOURS[0], HOURS[-1]).success
    assert_whole(site)


def test_an_hour_lost_to_another_run_is_planned_again_alone(site, monkeypatch, caplog):
    fill(site)
    once_before(monkeypatch, Transaction, "commit", lambda: site.flatten(HOURS[1]))
    result = run_range(site, None, HOURS[0], HOURS[-1])
    assert [one.metadata["changed"].value for one in materializations(result, "events")] == [True, False, *[True] * 4]
    assert f"Trying again. Another run changed events for {HOURS[1]} first." in caplog.messages
    assert_whole(site)


def test_a_storage_fault_in_one_hour_of_one_table_spares_the_rest(s3_site, proxy, monkeypatch):
    fill(s3_site)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    place = "field_usage/team_id=1/dt=2026-03-28/hr=03"
    proxy.fault_for = lambda request: request.method == "PUT" and place in request.path and Fault(500, "InternalError")
    result = run_range(s3_site, None, HOURS[0], HOURS[-1])
    assert (result.success, [len(materializations(result, table)) for table in TABLES]) == (False, [6, 6, 6, 6, 5])
    del proxy.fault_for
    assert run_range(s3_site, None, HOURS[0], HOURS[-1]).success
    assert_whole(s3_site)
