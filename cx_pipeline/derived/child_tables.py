"""A child table: one row for each element of an array, flattened as `events` is."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.fields_check import fields_check
from cx_pipeline.derived.growing import GrowingTable
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.table import Inputs
from cx_pipeline.events.editing import Editor, check_rules
from cx_pipeline.events.write import EventsWriter
from cx_pipeline.fields.file_tags import overflow_test
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.paths import is_within
from cx_pipeline.flatten.elements import elements_of
from cx_pipeline.flatten.pieces import POSITION, Piece
from cx_pipeline.flatten.stored import stored_piece
from cx_pipeline.flatten.streaming import joined
from cx_pipeline.hours import Period, team_of
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.privacy.erasures import Erasures
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.child_tables import ChildTableSettings
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import digest_of

_COLUMNS = FIXED_COLUMNS | {POSITION: pl.Int64()}
_BATCH_BYTES = 14 << 20


@dataclass(frozen=True, kw_only=True)
class ChildTable(GrowingTable):
    settings: ChildTableSettings

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        """Only the fixed columns follow from the settings. `write_team` adds those of the fields."""
        return pl.LazyFrame(schema=_COLUMNS)

    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        check_rules(context)
        super().prepare(context, periods)

    def write_team(self, context: RunContext, writer: FileWriter, rows: TeamRows, inputs: Inputs) -> int:
        levels, resolver, team = self.settings.levels, rows.resolver, team_of(rows.files[0])
        editor, (array, keep) = Editor(context, inputs.period, Erasures()), levels[0]
        arrays = {*resolver.columns.of_path(array).values(), "overflow"}
        kept = {name for name, field in resolver.columns if any(is_within(field.path, path) for path in keep)}

        def may_have_any(key: str) -> bool:
            tag = rows.snapshot.log.files[key].tag
            return not arrays.isdisjoint(TeamRows(rows.snapshot, [key]).field_columns) or overflow_test([tag])(array)

        def piece_of(events: pl.DataFrame) -> tuple[str, Piece | None]:
            events = events.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in arrays if name in events))
            if events.is_empty():
                return team, None
            return team, elements_of(stored_piece(events, resolver), levels, editor.edited_elements)

        files = TeamRows(rows.snapshot, list(filter(may_have_any, rows.files)), rows.source_files)
        groups = files.row_groups({*FIXED_COLUMNS, *arrays, *kept} - {"raw_data"})
        return EventsWriter(writer, context.settings.fields).write(joined(groups, _BATCH_BYTES), piece_of)

    def merge(self, context: RunContext, writer: FileWriter, keys: list[str]) -> None:
        EventsWriter(writer, context.settings.fields).rewrite(keys)


def child_table(own: ChildTableSettings, settings: Settings) -> ChildTable:
    array = own.levels[0].array
    return ChildTable(
        name=own.name,
        description=f"One row for each element of `{own.each}` in the hour, with the element's values as its fields.",
        group="child_tables",
        digest=digest_of([own, *(rule.id for rule in settings.rules if rule.action != "drop_events")]),
        checks=[fields_check(f"child table {own.name}", None, [array])],
        has_fields=True,
        reads_column_names=False,
        lineage={
            name: [array if name in (POSITION, "payload_bytes", "overflow", "raw_data") else name] for name in _COLUMNS
        },
        settings=own,
    )
