"""A backfill over two Celery workers, one of which dies."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import pytest

from cx_pipeline.exports.export import Export
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.query.status import read_status
from cx_pipeline_tests.deploy.cluster import machine, new_home, postgres, redis
from cx_pipeline_tests.deploy.webserver import graphql
from cx_pipeline_tests.exports.helpers import numbers_in
from cx_pipeline_tests.support.archives import Site, numbered
from cx_pipeline_tests.support.servers import free_port, is_listening, wait_until

pytestmark = pytest.mark.cluster

HOURS = [parse_hour("2026-03-27T00") + offset for offset in range(48)]
TEAMS, EVENTS_A_FILE = ("1", "2"), 50
WORKERS = ("worker-a", "worker-b")
SETTINGS = """
start = 2026-03-27
hours_per_run = 3
catch_up = "1s"  # leaves every hour to the backfill

[exports.numbers]
destination = "{root}/numbers"
json_objects = ["Payload"]
s3_path_dimensions = [{{ name = "day", source = "Fields[dt]" }}]
parquet_schema = "message m {{ required int64 n; }}"
"""
LAUNCH = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) {
        ... on LaunchBackfillSuccess { backfillId }
        ... on PythonError { message }
    }
}"""


class Cluster:
    def __init__(self, stack, monkeypatch):
        monkeypatch.setenv("DAGSTER_POSTGRES_URL", stack.enter_context(postgres()))
        monkeypatch.setenv("DAGSTER_REDIS_URL", stack.enter_context(redis()))
        monkeypatch.setenv("CX_CONFIG", str(Path("cx_pipeline.toml").absolute()))
        self.instance = stack.enter_context(dg.DagsterInstance.from_config(str(new_home("observer"))))
        self.port = free_port()
        work = ["celery", "--app", "dagster_celery.app", "worker", "--queues", "dagster", "--hostname"]
        self.workers = {name: stack.enter_context(machine(name, *work, f"cx@{name}")) for name in WORKERS}
        workspace = ["--workspace", "observer/workspace.yaml"]
        stack.enter_context(machine("daemon", "dagster-daemon", "run", *workspace))
        stack.enter_context(machine("webserver", "dagster-webserver", *workspace, "--port", self.port))
        wait_until(lambda: is_listening(self.port), "the webserver", 180)

    def backfill(self, tables):
        params = {
            "assetSelection": [{"path": [table]} for table in tables],
            "partitionNames": [hour.partition_key for hour in HOURS],
            "tags": [{"key": "dagster/max_runtime", "value": "90"}],
        }
        answer = graphql(self.port, LAUNCH, params=params)["launchPartitionBackfill"]
        assert "backfillId" in answer, answer
        return answer["backfillId"]

    def runs(self, status):
        return self.instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus(status)]))

    def worker_of(self, run):
        task = self.instance.run_launcher.celery.AsyncResult(run.tags.get("dagster-celery/task_id", "none yet"))
        return task.info["hostname"].removeprefix("cx@") if task.state == "STARTED" else None

    def kill_a_worker_in_a_step(self):
        """The run that it was on, or None when no worker is in the middle of one."""
        for run in self.runs("STARTED"):
            if name := self.worker_of(run):
                os.killpg(self.workers[name].pid, signal.SIGSTOP)  # so that it cannot finish while we look
                made = self.instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
                is_mid_run = 0 < len(made) < 12  # of 18: three hours of six tables
                os.killpg(self.workers[name].pid, signal.SIGKILL if is_mid_run else signal.SIGCONT)
                if is_mid_run:
                    return run
        return None


@pytest.fixture
def site(bucket):
    site = Site(f"s3://{bucket}")
    site.configure(SETTINGS.format(root=site.root))
    for index, (hour, team) in enumerate((hour, team) for hour in HOURS for team in TEAMS):
        site.put("a", numbered(range(index * EVENTS_A_FILE, (index + 1) * EVENTS_A_FILE)), hour=str(hour), team=team)
    return site


@pytest.fixture
def cluster(site, monkeypatch):
    with ExitStack() as stack:
        yield Cluster(stack, monkeypatch)


def test_a_backfill_outlives_a_worker_with_every_hour_right_exactly_once(site, cluster):
    backfill = cluster.backfill(
        ["events", *(table.name for table in downstream_tables(site.settings) if not table.daily)]
    )
    used = set()

    def both_have_worked():
        used.update(map(cluster.worker_of, cluster.runs("STARTED")))
        return used >= set(WORKERS) and len(cluster.runs("SUCCESS")) >= 4

    wait_until(both_have_worked, "both workers to build hours", 600)
    killed = wait_until(cluster.kill_a_worker_in_a_step, "a run to interrupt", 120)
    wait_until(lambda: cluster.instance.get_backfill(backfill).backfill_end_timestamp, "the backfill to end", 1800)

    assert cluster.instance.get_backfill(backfill).status.value == "COMPLETED_SUCCESS"
    assert [run.run_id for run in cluster.runs("FAILURE")] == [killed.run_id]
    assert killed.run_id in [run.parent_run_id for run in cluster.runs("SUCCESS")]

    an_hour = len(TEAMS) * EVENTS_A_FILE
    numbers = list(range(len(HOURS) * an_hour))
    status = read_status(site.settings, HourRange(HOURS[0], HOURS[-1]))
    assert [(row.period, row.state) for row in status.hours] == [(hour, "built") for hour in HOURS]
    stored = site.read().select("data__n", "dt", "hr").sort("data__n").rows()
    assert [(n, f"{day}T{hour}") for n, day, hour in stored] == [(n, str(HOURS[n // an_hour])) for n in numbers]
    assert site.read("severity_by_application")["events"].to_list() == [EVENTS_A_FILE] * len(HOURS) * len(TEAMS)
    assert numbers_in(Export("numbers", site.settings.exports["numbers"])) == numbers
