"""Turns work that is due into run requests: never twice at once, never too many, and not for ever if it fails.

Dagster's run storage is the memory, so that cursors stay small and all who launch runs see each other's.
"""

import time
from collections import Counter
from enum import StrEnum

import dagster as dg

from cx_pipeline.defs.jobs import DAILY_JOB, HOURLY_JOB
from cx_pipeline.hours import Period

WORK_TAG = "cx_pipeline/work"
LANE_TAG = "cx_pipeline/lane"
MOST_IN_FLIGHT = 8
RETRY_DELAYS = (60, 240, 960, 3840, 15_360)

_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]
_OUR_JOBS = (HOURLY_JOB, DAILY_JOB, "__ASSET_JOB")  # the last runs the UI's backfills


class Lane(StrEnum):
    """Each has its own limit, and the queue takes history after the others. Backfills come last."""

    PRESENT = "present"
    SCHEDULE = "schedule"
    DAYS = "days"
    HISTORY = "history"


class Held(StrEnum):
    IN_FLIGHT = "already queued or running"
    NO_ROOM = "waiting for a free slot"
    BACKING_OFF = "waiting to be tried again"
    GIVEN_UP = "given up until the files or the settings change"
    FILLING = "still receiving files"
    STANDING = "older than catch_up, left to backfills"


class Requests:
    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self.made: list[dg.RunRequest] = []
        self.held: Counter[Held] = Counter()
        self._in_flight = {
            run.partition
            for job in _OUR_JOBS
            for run in instance.get_run_partition_data(dg.RunsFilter(job_name=job, statuses=_UNFINISHED))
        }
        self._used = {
            lane: instance.get_runs_count(dg.RunsFilter(statuses=_UNFINISHED, tags={LANE_TAG: lane.value}))
            for lane in Lane
        }

    def ask(self, period: Period, work: str, lane: Lane) -> Held | None:
        """Requests a run, or says why not."""
        if period.partition_key in self._in_flight:
            return self.hold(Held.IN_FLIGHT)
        if self._used[lane] >= MOST_IN_FLIGHT:
            return self.hold(Held.NO_ROOM)
        earlier = self._instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=len(RETRY_DELAYS) + 1)
        if len(earlier) > len(RETRY_DELAYS):
            return self.hold(Held.GIVEN_UP)
        if earlier and time.time() < earlier[0].update_timestamp.timestamp() + RETRY_DELAYS[len(earlier) - 1]:
            return self.hold(Held.BACKING_OFF)
        self._used[lane] += 1
        self._in_flight.add(period.partition_key)
        tags = {WORK_TAG: work, LANE_TAG: lane.value, "dagster/priority": "1" if lane is Lane.HISTORY else "2"}
        # Even a failed run uses up its key, so the key counts the tries.
        self.made.append(dg.RunRequest(f"{work}-{len(earlier)}", partition_key=period.partition_key, tags=tags))
        return None

    def hold(self, reason: Held) -> Held:
        self.held[reason] += 1
        return reason

    def why_none(self, otherwise: str) -> str:
        if not self.held:
            return otherwise
        return f"Nothing to request. Behind: {'; '.join(f'{count} {why}' for why, count in self.held.items())}."
