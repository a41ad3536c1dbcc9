"""Gives a lake of one built hour the state that many hours of builds would leave, in a few commits."""

from collections.abc import Callable, Sequence

import deltalake
from deltalake.transaction import AddAction

from cx_pipeline.events.ledger import Listing
from cx_pipeline.hours import Hour, Period, partition_folder, team_of
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.versions import NO_TOKEN, app_id, new_token
from cx_pipeline.pipeline.tables import derivations
from cx_pipeline.run_context import EVENTS, RunContext

_COMMITS_AFTER_CHECKPOINT = 5  # on average; there is a checkpoint every ten

Copy = Callable[[Table, str, str], None]


def age_lake(pipeline: RunContext, built: Hour, copy: Copy) -> None:
    """Marks every hour of the source as built, with the built hour's files, which `copy` puts in place."""
    listings = pipeline.archive.list_folders(f"team_id={team}" for team in pipeline.archive.teams)
    inputs: dict[Period, int] = {
        hour: Listing.of(files, pipeline.settings).fingerprint for hour, files in listings.items()
    }
    tokens = {EVENTS: _commit(pipeline.events, built, inputs, copy)}
    for table in derivations(pipeline.settings):
        periods: set[Period] = {hour.day if table.daily else hour for hour in listings}
        upstream = tokens[table.upstream]
        inputs = {
            period: table.fingerprint([upstream.get(hour, NO_TOKEN) for hour in period.hours]) for period in periods
        }
        tokens[table.name] = _commit(table.table(pipeline), built.day if table.daily else built, inputs, copy)


def _commit(table: Table, built: Period, inputs: dict[Period, int], copy: Copy) -> dict[Period, int]:
    snapshot = table.open()
    assert snapshot
    sizes = {file.key: file.size for file in table.store.files() if file.key.startswith("team_id=")}
    tokens = {period: new_token(fingerprint, NO_TOKEN) for period, fingerprint in inputs.items()}
    if isinstance(built, Hour):
        tokens[built] = snapshot.token(built)
    actions = []
    for period in tokens.keys() - {built}:
        for original, size in sizes.items():
            key = f"{partition_folder(team_of(original), period)}/{original.rpartition('/')[2]}"
            copy(table, original, key)
            actions.append(AddAction(key, size, {"team_id": team_of(key), **period.partition}, 0, True, "{}"))

    def commit(added: Sequence[AddAction], periods: Sequence[Period]) -> None:
        transactions = [deltalake.Transaction(app_id(period), tokens[period]) for period in periods]
        properties = deltalake.CommitProperties(app_transactions=transactions)
        delta = snapshot.delta
        delta.create_write_transaction(
            [*added], "append", delta.schema(), snapshot.partitions, commit_properties=properties
        )
        delta.update_incremental()

    commit(actions, list(tokens))
    snapshot.delta.create_checkpoint()
    for _ in range(_COMMITS_AFTER_CHECKPOINT):
        commit([], [built])
    return tokens
