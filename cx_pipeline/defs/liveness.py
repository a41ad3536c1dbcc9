"""Tells a run whose worker has died from one that only takes long, which Dagster can do only for some launchers."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from cx_pipeline.defs.requests import OUR_JOBS

_HEARTBEAT_TAG = ".dagster/cx_pipeline_heartbeat"  # the UI hides tags that start so
_BEATS_MISSED = 6


def timeout_seconds() -> int:
    """`deploy/dagster_celery_config.py` reads it too."""
    return int(os.environ.get("CX_WORKER_TIMEOUT", "300"))


@contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """The tag is emptied afterwards, since a user's own steps may follow in the same run."""
    if instance.is_ephemeral:
        yield
        return
    is_done = threading.Event()

    def tag(value: str) -> None:
        with suppress(Exception):  # a busy database must not fail the build
            instance.add_run_tags(run_id, {_HEARTBEAT_TAG: value})

    def beat() -> None:
        while not is_done.wait(timeout_seconds() / _BEATS_MISSED):
            tag(str(int(time.time())))

    tag(str(int(time.time())))
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()
        tag("")


@dg.sensor(minimum_interval_seconds=min(60, timeout_seconds() // 2), default_status=dg.DefaultSensorStatus.RUNNING)
def dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails each run whose worker has stopped showing signs of life, so that it is tried again."""
    instance, count = context.instance, 0
    for record in instance.get_run_records(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        run, last = record.dagster_run, record.dagster_run.tags.get(_HEARTBEAT_TAG)
        if last is None and run.job_name in OUR_JOBS and not instance.get_run_step_stats(run.run_id):
            last = str(record.start_time)  # it died before its first step
        if last and time.time() - float(last) > timeout_seconds():
            instance.report_run_failed(run, f"Its worker has shown no sign of life for {timeout_seconds()} seconds.")
            count += 1
    return dg.SkipReason(f"Runs found dead: {count}.")
