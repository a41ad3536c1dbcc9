"""Gives a lake of one built hour the state that many hours of builds would leave, in a few commits."""

from collections.abc import Callable
from unittest.mock import patch

from cx_pipeline.events.ledger import Listing
from cx_pipeline.hours import Hour, HourRange, Period, partition_folder, team_of
from cx_pipeline.lake.data_files import DataFile
from cx_pipeline.lake.log import CHECKPOINT_INTERVAL
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.transaction import Transaction, Update
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext

Copy = Callable[[Table, str, str], None]


def age_lake(context: RunContext, built: Hour, copy: Copy) -> None:
    """Marks every hour of the source as built, with the built hour's files, which `copy` puts in place."""
    listings = context.archive.list_folders(f"team_id={team}" for team in context.archive.teams)
    inputs: dict[Period, int] = {
        hour: Listing.of(files, context.settings).fingerprint for hour, files in listings.items()
    }
    _commit(context.events, built, inputs, copy)
    for table in downstream_tables(context.settings):
        periods: set[Period] = {hour.day if table.daily else hour for hour in listings}
        upstream = context.lake.table(table.upstream).snapshot
        inputs = {period: table.fingerprint(upstream, period) for period in periods}
        _commit(table.table(context), built.day if table.daily else built, inputs, copy)


def _commit(table: Table, built: Period, inputs: dict[Period, int], copy: Copy) -> None:
    snapshot, transaction = table.snapshot, Transaction(table, HourRange.of(built))
    for period, fingerprint in inputs.items():
        files = []
        for original in snapshot.files_of(built) if period != built else ():
            key = f"{partition_folder(team_of(original), period)}/{original.rpartition('/')[2]}"
            copy(table, original, key)
            files.append(DataFile(key, snapshot.size(original), "{}", tag=snapshot.log.files[original].tag))
        if period != built or not isinstance(built, Hour):
            transaction.add(Update(str(period), snapshot.version(period), fingerprint, files, []))
    with patch("cx_pipeline.lake.transaction.missing_files", return_value=set()):  # `copy` may do nothing
        transaction.commit()
    # A checkpoint with the longest tail costs the most to open.
    while table.snapshot.log.number < CHECKPOINT_INTERVAL or len(table.snapshot.log.tail) < CHECKPOINT_INTERVAL:
        table.commit(table.snapshot, [])
