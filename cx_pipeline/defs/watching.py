"""One tick of a sensor that watches the archive."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import dagster as dg
import msgspec

from cx_pipeline.defs.requests import Held, Lane, Requests
from cx_pipeline.defs.rotation import rotate
from cx_pipeline.hours import Day, Hour, HourRange
from cx_pipeline.pipeline.status import HourStatus, LakeStatus
from cx_pipeline.run_context import RAW

_SECONDS_A_LANE = 15  # Dagster ends a tick after 60
_HISTORY_LISTINGS = 20
_LONGEST_DEBOUNCE = 10  # times `debounce`: an hour that never falls quiet is still built


class _Cursor(msgspec.Struct):
    present: str = ""
    history: str = ""


class Watch:
    def __init__(self, context: dg.SensorEvaluationContext, lake_status: LakeStatus) -> None:
        self._currency = lake_status
        self._settings = lake_status.pipeline.settings
        self._cursor = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        self._observations: list[dg.AssetObservation] = []
        self._hours = HourRange(self._settings.first_day.hours[0], Hour.running())
        self._present = HourRange(Hour.containing(datetime.now(UTC) - self._settings.late_window), Hour.running())
        self.requests = Requests(context.instance)

    def tick(self, days: Iterable[Day], wanted: Callable[[HourStatus], bool], quiet: str) -> dg.SensorResult:
        """Requests the wanted hours that are behind: in the late window at every tick, and before it in rotation."""
        known = [day for day in days if day in self._hours]
        present = [day for day in known if day in self._present]
        history = [day for day in known if day not in self._present]
        history_days = max(1, _HISTORY_LISTINGS // len(self._currency.pipeline.archive.teams))

        def visit_present(day: Day) -> bool:
            self._visit(day, wanted)
            return True

        cursor = _Cursor(
            rotate(present, self._cursor.present, len(present), time.monotonic() + _SECONDS_A_LANE, visit_present),
            rotate(
                history,
                self._cursor.history,
                history_days,
                time.monotonic() + _SECONDS_A_LANE,
                lambda day: self._visit(day, wanted),
            ),
        )
        return dg.SensorResult(
            run_requests=self.requests.made,
            skip_reason=None if self.requests.made else self.requests.why_none(quiet),
            cursor=msgspec.json.encode(cursor).decode(),
            asset_events=[*self._observations],
        )

    def _visit(self, day: Day, wanted: Callable[[HourStatus], bool]) -> bool:
        """False when some hour found no room."""
        files = self._currency.pipeline.archive.files_by_hour([day])
        statuses = [
            self._currency.of_hour(hour, files.get(hour, ())) for hour in reversed(day.hours) if hour in self._hours
        ]
        return Held.NO_ROOM not in [self._request(status) for status in statuses if status.is_behind and wanted(status)]

    def _request(self, status: HourStatus) -> Held | None:
        if self._is_filling(status):
            return self.requests.hold(Held.FILLING)
        lane = Lane.PRESENT if status.hour in self._present else Lane.HISTORY
        held = self.requests.ask(status.hour, self._currency.work_id(status.hour, status.listing.fingerprint), lane)
        if held is None:
            self._observations.append(_observation(status))
        return held

    def _is_filling(self, status: HourStatus) -> bool:
        now, quiet_seconds = time.time(), self._settings.debounce.total_seconds()
        if not any(abs(now - file.modified) < quiet_seconds for file in status.listing.files):
            return False
        waiting_since = min((file.modified for file in self._currency.unread_files(status)), default=0)
        return now - waiting_since < _LONGEST_DEBOUNCE * quiet_seconds


def _observation(status: HourStatus) -> dg.AssetObservation:
    files = status.listing.files
    return dg.AssetObservation(
        RAW,
        partition=status.hour.partition_key,
        metadata={"files": len(files), "bytes": sum(file.size for file in files), "state": status.state.value},
        tags={"dagster/data_version": f"{status.listing.fingerprint:010x}"},
    )
