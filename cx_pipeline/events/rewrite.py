"""Takes an hour's own rows through today's rules, so that hours whose source files have expired are mended too."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import polars as pl

from cx_pipeline.events.history import GAINED, RULES, UNTAGGED, History, history_of, promote_hash, table_columns
from cx_pipeline.events.write import EventsWriter
from cx_pipeline.fields.file_tags import FileTag, column_bits, read_tag
from cx_pipeline.fields.kinds import overflow_cells
from cx_pipeline.hours import HourRange, Period, parse_period
from cx_pipeline.lake.data_files import DataFile, FileWriter, file_statistics
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.staging import Staging
from cx_pipeline.lake.table import Snapshot, Table, period_of
from cx_pipeline.lake.transaction import Columns, Update, change_columns
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.table_spec import BuildResult, TableSpec


class RewritePlan(msgspec.Struct, frozen=True):
    hour: str
    base: int
    keys: list[str]


class Rewrite(TableSpec[RewritePlan]):
    """Rewrites stale files under the table's present columns."""

    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        self.table(context).open()

    def plan(self, context: RunContext, period: Period, force: bool) -> RewritePlan | None:
        history = history_of(context, self.name)
        keys = [key for key in history.snapshot.files_of(period) if history.why_stale(key) not in (None, RULES)]
        return RewritePlan(str(period), history.snapshot.version(period), keys) if keys else None

    def write(self, context: RunContext, plan: RewritePlan) -> Update | None:
        history, retagged, removed = history_of(context, self.name), [], []
        with FileWriter(self.table(context), parse_period(plan.hour), plan.base) as files:
            for key in plan.keys:
                with explained_engine_errors(self.table(context).store.url):
                    if key in history.snapshot.log.files and (same := _if_already_right(context, history, key)):
                        retagged.append(same)
                    else:
                        EventsWriter(files, context.settings.fields).rewrite([key])
                        removed.append(key)
        return Update(plan.hour, plan.base, None, [*files.written, *retagged], removed)

    def result(self, context: RunContext, period: Period, plan: RewritePlan | None) -> BuildResult:
        return replace(super().result(context, period, plan), counts={"files_rewritten": len(plan.keys) if plan else 0})


class _Stage(Rewrite):
    """Writes the files that hold a changing column as they will be, and makes the change once all are ready."""

    def plan(self, context: RunContext, period: Period, force: bool) -> RewritePlan | None:
        history = history_of(context, self.name)
        keys = list(filter(history.holds_changing_column, history.snapshot.files_of(period)))
        staged = Staging(self.table(context)).names_of(period) if keys else set()
        keys = [key for key in keys if history.staged_name(key) not in staged]
        return RewritePlan(str(period), history.snapshot.version(period), keys) if keys else None

    def write(self, context: RunContext, plan: RewritePlan) -> None:
        history = history_of(context, self.name)
        for key in plan.keys:
            with FileWriter(self.table(context), parse_period(plan.hour), plan.base, staged=True) as files:
                with explained_engine_errors(self.table(context).store.url):
                    EventsWriter(files, context.settings.fields, history.target).rewrite([key])
                update = Update(plan.hour, plan.base, None, files.written, [key])
                Staging(self.table(context)).put(history.staged_name(key), update)


def rewrite_steps(table: str) -> list[Rewrite]:
    return [step(name=table, description="", group="", upstream=table) for step in (Rewrite, _Stage)]


def hours_before_start_that_block(context: RunContext, table: str) -> list[Period]:
    """No run is ever made for them, so a change of columns would wait for them for ever, and no rule reach them."""
    first, history = str(context.settings.first_day), history_of(context, table)
    early = history.snapshot.files(HourRange(None, context.settings.first_day.hours[0] + -1))
    keys = [*history.blocking_files(), *(key for key in early if history.why_stale(key) == RULES)]
    hours = {hour for key in keys if (hour := period_of(key) or first) < first}
    return list(map(parse_period, sorted(hours)))


def finish_rewrites(context: RunContext, before: Snapshot) -> None:
    """Makes a change of columns if it is ready, and drops the columns that the rewrites since `before` have emptied."""
    table, settings, candidates = before.table, context.settings, 0
    if history_of(context, table.name).change() and not Staging(table).commit(
        lambda now: History(now, settings).change()
    ):
        return
    for key in before.log.files.keys() - table.snapshot.log.files.keys():
        candidates |= tag.columns if (tag := read_tag(before.log.files[key].tag)) else 0
    if candidates:
        drop_empty_columns(table, settings, candidates)


def drop_empty_columns(table: Table, settings: Settings, candidates: int = -1) -> None:
    """Of those in the mask. A build that has just claimed one of them plans again."""

    def without_empty(snapshot: Snapshot) -> Columns | None:
        history = History(snapshot, settings)
        kept = history.without_empty(candidates)
        return table_columns(snapshot, kept) if len(kept) < len(history.columns) and not history.change() else None

    change_columns(table, without_empty)


def _if_already_right(context: RunContext, history: History, key: str) -> DataFile | None:
    """The file with a new tag, if its columns and its `overflow` show that a rewrite would change nothing."""
    snapshot, columns, tag = history.snapshot, history.columns, history.tag(key)
    if history.why_stale(key) not in (GAINED, UNTAGGED):
        return None
    names = [name for name in snapshot.scan_file(key).collect_schema() if name in columns.all]
    if tag is None and not all(map(columns.plain_field, names)):
        return None
    gained = [column.field.path for column in columns.all.values() if tag and column.since > tag.commit]
    for rows in row_groups(Selection(snapshot, [key]), key, "overflow".__eq__):
        cells = overflow_cells(rows)
        if len(cells.filter(pl.col("path").is_in(gained)) if tag else cells):
            return None
    tag = tag or FileTag(0, column_bits(columns, names), b"", (), None, promote_hash(context.settings.fields))
    _, stats = file_statistics(snapshot.scan_file(key))
    tag = msgspec.structs.replace(tag, commit=snapshot.log.number)
    return DataFile(
        key, snapshot.size(key), stats, {name: snapshot.types[name] for name in names}, str(tag), is_new=False
    )
