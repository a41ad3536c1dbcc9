"""Changes to a table's schema. Each is a commit of its own, made before any file uses it."""

from collections.abc import Callable, Mapping

import deltalake
import polars as pl

from cx_pipeline.hours import HourRange
from cx_pipeline.lake.retries import reopen, retry_commit
from cx_pipeline.lake.table import Metadata, Snapshot, delta_fields
from cx_pipeline.lake.versions import NO_TOKEN, app_id

NewColumns = tuple[Mapping[str, pl.DataType], Metadata]


def claim_columns(snapshot: Snapshot, plan: Callable[[Snapshot], NewColumns]) -> tuple[Snapshot, list[str]]:
    """Adds the columns that `plan` finds missing, and plans again whenever another run changes the schema first."""

    def add(current: Snapshot) -> tuple[Snapshot, list[str]]:
        schema, metadata = plan(current)
        if not schema:
            return current, []
        current.delta.alter.add_columns(delta_fields(schema, metadata))
        return Snapshot(current.table, current.delta), list(schema)

    return retry_commit(reopen(snapshot), add)


def adopt_schema(snapshot: Snapshot, schema: Mapping[str, pl.DataType]) -> Snapshot:
    """Makes a derived table able to hold `schema`.

    One column cannot have two types. So when new settings retype one, the table starts over, with every period unbuilt.
    """

    def start_over(current: Snapshot) -> None:
        if not is_retyped(current):
            return
        keys = current.files(HourRange())
        unbuilt = [deltalake.Transaction(app_id(period), NO_TOKEN) for period in current.table.tokens()]
        current.delta.create_write_transaction(
            [],
            mode="overwrite",
            schema=deltalake.Schema(delta_fields({**schema, **dict.fromkeys(current.partitions, pl.String())})),
            partition_by=current.partitions,
            commit_properties=deltalake.CommitProperties(app_transactions=unbuilt, max_commit_retries=0),
        )
        current.table.store.delete(keys)

    def is_retyped(current: Snapshot) -> bool:
        return any(current.schema.get(name, dtype) != dtype for name, dtype in schema.items())

    def missing(current: Snapshot) -> NewColumns:
        return {name: dtype for name, dtype in schema.items() if name not in current.schema}, {}

    if is_retyped(snapshot):
        retry_commit(snapshot, start_over)
    elif not missing(snapshot)[0]:
        return snapshot
    return claim_columns(snapshot, missing)[0]
