"""Keeps a period's folders to what the table holds."""

import re
import time
from datetime import timedelta

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import LakeError
from cx_pipeline.hours import HourRange, Period, parse_period, partition_folder
from cx_pipeline.lake.retries import reopen
from cx_pipeline.lake.side_files import side_folder, token_text
from cx_pipeline.lake.table import Snapshot, Table
from cx_pipeline.storage import StoredFile

_ORPHAN_SECONDS = 86_400
_REMINDERS = "_sweep"
_OUR_NAME = re.compile(r"([0-9a-f]{16})-from-([0-9a-f]{16})\.")


def sweep(snapshot: Snapshot, period: Period, keep_replaced: timedelta) -> list[StoredFile]:
    """Deletes the period's unreferenced files, and returns the data files that the table holds for it.

    Files that must stay a while leave a reminder, which a later build of any period acts on.
    """
    table = snapshot.table
    reminders = _reminders(table)
    due = {other for other, when in reminders.values() if when <= time.time()} - {period}
    table.store.delete([key for key, (other, _) in reminders.items() if other in due])
    for other in due:
        _sweep_period(snapshot, other, keep_replaced)
    files, missing, renewed = _sweep_period(snapshot, period, keep_replaced)
    table.store.delete([key for key, (other, _) in reminders.items() if other == period and key != renewed])
    if lost := set(snapshot.files(HourRange.of(period))) & missing:
        raise LakeError(
            f"{table.store.url_of(lost.pop())} was deleted. Rebuild {period} with `cx-pipeline run --force`."
        )
    return files


def remind(table: Table, period: Period, when: float) -> str:
    key = f"{_REMINDERS}/{int(when) + 1}_{period}"
    table.store.write(key, b"")
    return key


def unswept_periods(table: Table) -> set[Period]:
    """Those whose last build may have left files behind."""
    return {period for period, _ in _reminders(table).values()}


def _reminders(table: Table) -> dict[str, tuple[Period, int]]:
    names = {file.key: file.key.rpartition("/")[2].partition("_") for file in table.store.files(_REMINDERS)}
    return {key: (parse_period(period), int(when)) for key, (when, _, period) in names.items() if when.isdigit()}


def _sweep_period(
    snapshot: Snapshot, period: Period, keep_replaced: timedelta
) -> tuple[list[StoredFile], set[str], str]:
    """The period's data files, those that it should have and were not listed, and the key of any new reminder."""
    store = snapshot.table.store
    folders = [side_folder(period), *(partition_folder(team, period) for team in store.partition_values("team_id"))]
    # Listed before the table is opened: a file committed in between is then known to be referenced.
    listed = [file for files in map_requests(lambda folder: list(store.files(folder)), folders) for file in files]
    current = reopen(snapshot)
    token = token_text(current.token(period))
    referenced = set(current.files(HourRange.of(period)))
    ledgers = [file for file in listed if file.key.startswith(f"{side_folder(period)}/{token}-")]
    committed = max((file.modified for file in ledgers), default=time.time())
    deadlines = {}
    for file in listed:
        if file.key in referenced or file in ledgers:
            continue
        name = _OUR_NAME.search(file.key)
        if name is None or name[2] == token:  # another run may yet commit it
            deadlines[file.key] = file.modified + _ORPHAN_SECONDS
        elif keep_replaced and not file.key.startswith(side_folder(period)):
            deadlines[file.key] = committed + keep_replaced.total_seconds()
        else:
            deadlines[file.key] = 0
    now = time.time()
    store.delete([key for key, deadline in deadlines.items() if deadline <= now])
    later = [deadline for deadline in deadlines.values() if deadline > now]
    reminder = remind(snapshot.table, period, min(later)) if later else ""
    return [file for file in listed if file.key in referenced], referenced - {file.key for file in listed}, reminder
