"""Turns work that is due into run requests: never twice at once, never too many, and ever less often if it fails.

Dagster's run storage is the memory, so that cursors stay small and all who launch runs see each other's.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cached_property

import dagster as dg

from cx_pipeline.hours import Period

HOURLY_JOB = "build_hour"
DAILY_JOB = "build_day"
LARGE_HOUR_JOB = "build_large_hour"

RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
WORK_TAG = "cx_pipeline/work"
LANE_TAG = "cx_pipeline/lane"
REASON_TAG = "cx_pipeline/reason"
COMMAND_REASONS = {False: "cx-pipeline run", True: "cx-pipeline run --force"}
MOST_IN_FLIGHT = 8
RETRY_DELAYS = (60, 240, 960, 3840, 15_360, 86_400)
"""The last one repeats."""

_LONGEST_REASON = 200
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]
OUR_JOBS = (HOURLY_JOB, DAILY_JOB, LARGE_HOUR_JOB, "__ASSET_JOB")  # the last runs the UI's backfills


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
    STAGED = "ready, and waiting for the other hours of a column that changes"
    FILLING = "still receiving files"
    STANDING = "older than catch_up, left to backfills"
    BEFORE_PARTITIONS = "before the first partition, until the definitions are reloaded"


class Requests:
    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self.made: list[dg.RunRequest] = []
        self.held: Counter[Held] = Counter()

    def is_in_flight(self, period: Period) -> bool:
        key = period.partition_key
        return any(len(first) == len(key) and first <= key <= last for first, last in self._in_flight)

    def ask(
        self, periods: Sequence[Period], work_id: Callable[[], str], lane: Lane, reason: str, job: str | None = None
    ) -> Held | None:
        """Requests one run from the first of the periods to the last, or says why not."""
        first, last = periods[0].partition_key, periods[-1].partition_key
        if any(map(self.is_in_flight, periods)):
            return self.hold(Held.IN_FLIGHT)
        if self._used[lane] >= MOST_IN_FLIGHT:
            return self.hold(Held.NO_ROOM)
        work = work_id()
        earlier = self._instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=len(RETRY_DELAYS))
        if earlier and time.time() < earlier[0].update_timestamp.timestamp() + RETRY_DELAYS[len(earlier) - 1]:
            return self.hold(Held.BACKING_OFF)
        self._used[lane] += 1
        self._in_flight.add((first, last))
        tags = {WORK_TAG: work, LANE_TAG: lane.value, "dagster/priority": "1" if lane is Lane.HISTORY else "2"}
        tags[REASON_TAG] = (f"tried again: {reason}" if earlier else reason)[:_LONGEST_REASON]
        tags |= {} if first == last else {RANGE_START_TAG: first, RANGE_END_TAG: last}
        # Even a failed run uses up its key, so the key names the try before it.
        key = f"{work}-{earlier[0].dagster_run.run_id if earlier else 0}"
        self.made.append(dg.RunRequest(key, partition_key=first if first == last else None, tags=tags, job_name=job))
        return None

    def hold(self, reason: Held) -> Held:
        self.held[reason] += 1
        return reason

    def why_none(self, otherwise: str) -> str:
        if not self.held:
            return otherwise
        return f"Nothing to request. Behind: {'; '.join(f'{count} {why}' for why, count in self.held.items())}."

    @cached_property
    def _unfinished(self) -> list[dg.DagsterRun]:
        filters = (dg.RunsFilter(job_name=job, statuses=_UNFINISHED) for job in OUR_JOBS)
        return [run for wanted in filters for run in self._instance.get_runs(wanted)]

    @cached_property
    def _in_flight(self) -> set[tuple[str, str]]:
        """The first and last partition key of each run. An hour's key is longer than a day's."""
        tags = ({"dagster/partition": "", **run.tags} for run in self._unfinished)
        return {
            (own.get(RANGE_START_TAG, own["dagster/partition"]), own.get(RANGE_END_TAG, own["dagster/partition"]))
            for own in tags
        }

    @cached_property
    def _used(self) -> Counter[str | None]:
        return Counter(run.tags.get(LANE_TAG) for run in self._unfinished)
