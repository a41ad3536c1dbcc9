"""A backfill, and one large hour, over two Celery workers, one of which dies."""

import os
import signal
from collections import Counter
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

HOURS = [parse_hour("2026-03-27T00") + offset for offset in range(24)]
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
    def __init__(self, stack, monkeypatch, queues):
        monkeypatch.setenv("DAGSTER_POSTGRES_URL", stack.enter_context(postgres()))
        monkeypatch.setenv("DAGSTER_REDIS_URL", stack.enter_context(redis()))
        monkeypatch.setenv("CX_CONFIG", str(Path("cx_pipeline.toml").absolute()))
        monkeypatch.setenv("CX_WORKER_TIMEOUT", "30")
        self.instance = stack.enter_context(dg.DagsterInstance.from_config(str(new_home("observer"))))
        self.port = free_port()
        work = ["celery", "--app", "dagster_celery.app", "worker", "--queues"]
        self.workers = {
            name: stack.enter_context(machine(name, *work, queue, "--hostname", f"cx@{name}"))
            for name, queue in queues.items()
        }
        workspace = ["--workspace", "observer/workspace.yaml"]
        stack.enter_context(machine("daemon", "dagster-daemon", "run", *workspace))
        stack.enter_context(machine("webserver", "dagster-webserver", *workspace, "--port", self.port))
        wait_until(lambda: is_listening(self.port), "the webserver", 180)

    def backfill(self, tables):
        params = {
            "assetSelection": [{"path": [table]} for table in tables],
            "partitionNames": [hour.partition_key for hour in HOURS],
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
                is_mid_run = 3 < len(made) < 15  # of 24: three hours of the archive and seven tables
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
        yield Cluster(stack, monkeypatch, dict.fromkeys(WORKERS, "dagster"))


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


def test_a_large_hour_outlives_the_worker_of_one_part(s3_site, monkeypatch):
    s3_site.configure("start = 2026-03-27\ndebounce = '1s'\n[large_hours]\npart_bytes = 1\nexecutor = 'celery'")
    for file in range(4):
        s3_site.put(str(file), numbered(range(5000 * file, 5000 * (file + 1))))
    with ExitStack() as stack:
        cluster = Cluster(stack, monkeypatch, {"runs": "dagster", **dict.fromkeys(WORKERS, "parts")})
        [run] = wait_until(lambda: cluster.runs("STARTED"), "a sensor to start the hour", 300)

        def events(kind):
            logs = cluster.instance.all_logs(run.run_id, dg.DagsterEventType(kind))
            return [one.dagster_event for one in logs if (one.step_key or "").startswith("write_events")]

        def workers():
            named = (
                (one.step_key, one.engine_event_data.metadata.get("Celery worker")) for one in events("ENGINE_EVENT")
            )
            return [(step, name.value.removeprefix("cx@")) for step, name in named if name]

        def kill_in_a_part():
            for step, name in workers()[::-1][:1] if len(dict(workers())) > 2 else ():
                os.killpg(cluster.workers[name].pid, signal.SIGSTOP)
                started, done = ({one.step_key for one in events(kind)} for kind in ("STEP_START", "STEP_OUTPUT"))
                os.killpg(cluster.workers[name].pid, signal.SIGKILL if step in started - done else signal.SIGCONT)
                return step if step in started - done else None
            return None

        killed = wait_until(kill_in_a_part, "a part to interrupt", 200)
        assert s3_site.read().is_empty()
        wait_until(lambda: cluster.instance.get_run_by_id(run.run_id).is_finished, "the run to end", 600)
        assert (run.job_name, cluster.instance.get_run_by_id(run.run_id).is_success) == ("build_large_hour", True)
        assert Counter(step for step, _ in workers()) == Counter([killed, *(f"write_events[{n}]" for n in range(4))])
        assert {name for _, name in workers()} == set(WORKERS)
    assert s3_site.numbers() == list(range(20_000))
    assert s3_site.read("severity_by_application")["events"].to_list() == [20_000]
