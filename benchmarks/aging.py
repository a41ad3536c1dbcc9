"""Gives a lake of one built hour the state that many hours of builds would leave, in a few commits."""

from collections.abc import Callable, Sequence

import deltalake
from deltalake.transaction import AddAction

from cx_pipeline.events.ledger import Listing
from cx_pipeline.hours import Hour, Period, partition_folder, partition_of, team_of
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.versions import APP_PREFIX, NO_VERSION, new_version
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext

_LONGEST_TAIL = 18  # nine commits after a checkpoint, which costs the most to open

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
        inputs = {period: table.fingerprint(list(map(upstream.version, period.hours))) for period in periods}
        _commit(table.table(context), built.day if table.daily else built, inputs, copy)


def _commit(table: Table, built: Period, inputs: dict[Period, int], copy: Copy) -> None:
    snapshot = table.snapshot
    versions = {period: new_version(fingerprint, NO_VERSION) for period, fingerprint in inputs.items()}
    if isinstance(built, Hour):
        versions[built] = snapshot.version(built)
    actions = []
    for period in versions.keys() - {built}:
        for original in snapshot.files_of(built):
            key = f"{partition_folder(team_of(original), period)}/{original.rpartition('/')[2]}"
            copy(table, original, key)
            actions.append(AddAction(key, snapshot.size(original), {**partition_of(key)}, 0, True, "{}"))

    def commit(added: Sequence[AddAction], periods: Sequence[Period]) -> None:
        transactions = [deltalake.Transaction(f"{APP_PREFIX}{period}", versions[period]) for period in periods]
        properties = deltalake.CommitProperties(app_transactions=transactions)
        table.commit(
            table.snapshot,
            lambda delta: delta.create_write_transaction(
                [*added], "append", delta.schema(), snapshot.partitions, commit_properties=properties
            ),
        )

    commit(actions, list(versions))
    while table.snapshot.log.number < _LONGEST_TAIL:
        commit([], [built])
