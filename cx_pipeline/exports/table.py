"""Hourly exports. Their rows go to plain Parquet; the lake keeps only a table of the folders that each hour wrote."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from cx_pipeline.concurrency import map_requests
from cx_pipeline.derived.table import DownstreamTable, Inputs
from cx_pipeline.exports.export import Export
from cx_pipeline.exports.hourly import HourExport, export_hour, first_reject, hourly_exports, remove_hour
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.rebuild import rebuild_json
from cx_pipeline.hours import Hour, HourRange, Period
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.errors import ConflictError
from cx_pipeline.lake.lake import EXPORTS
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.lake.table import HOURLY, Snapshot, Table
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.table_spec import BuildResult, Check, CheckResult, share

_EVENT_COLUMNS = (*FIXED_COLUMNS, *HOURLY)
_FOLDERS_SCHEMA = {"partition": pl.String(), "files": pl.Int64()}
_ALL_TEAMS = "all"  # one exported file holds every team's rows


class ExportTable(DownstreamTable):
    def table(self, context: RunContext) -> Table:
        return folders_table(context, self.name)

    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        return _FOLDERS_SCHEMA

    def write_rows(self, context: RunContext, writer: FileWriter, inputs: Inputs) -> int:
        exported = _export_newest(context, connected_export(context, self.name), inputs.period.hours[0])
        counts = exported.counts
        inputs.counts.update(
            rows=counts.written,
            files=counts.files,
            bytes=counts.bytes,
            rejected=counts.rejected,
            not_matched=counts.not_matched,
        )
        folders = Counter(key.rpartition("/")[0] for key in exported.files)
        return writer.write(_ALL_TEAMS, pl.LazyFrame(list(folders.items()), _FOLDERS_SCHEMA, orient="row"))

    def remove(self, context: RunContext, periods: Sequence[Period]) -> None:
        """The files go first, so that a killed run finds the hour again."""
        export = connected_export(context, self.name)
        map_requests(lambda period: remove_hour(export, period.hours[0]), periods)
        super().remove(context, periods)

    def result(self, context: RunContext, period: Period, plan: Inputs | None) -> BuildResult:
        """Describes the exported files, not the table of their folders."""
        result = super().result(context, period, plan)
        counts = Counter(result.counts)
        rows, files, size = (counts.pop(name, 0) for name in ("rows", "files", "bytes"))
        return replace(result, rows=rows, files=files, bytes=size, counts=dict(counts))


def folders_table(context: RunContext, export: str) -> Table:
    return context.lake.table(export, f"{EXPORTS}/{export}")


def export_tables(settings: Settings) -> list[DownstreamTable]:
    return [_export_table(export) for export in hourly_exports(settings.exports, _EVENT_COLUMNS)]


def _export_table(export: Export) -> ExportTable:
    highest = export.settings.max_reject_rate

    def reject_rate(context: RunContext, result: BuildResult) -> CheckResult:
        rejected = result.counts.get("rejected", 0)
        matched = result.rows + rejected
        summary = f"{rejected:,} of {matched:,} matched events break the schema of {export.name}."
        if rejected and (first := first_reject(connected_export(context, export.name), result.period.hours[0])):
            summary += f" The first is in {first}"
        rate = share(rejected, matched)
        return CheckResult(rate <= highest, summary, {"reject_rate": rate, "rejected": rejected, "matched": matched})

    grain = "One row for each event in the hour that passes `message_matcher` and fits the schema, as plain Parquet."
    return ExportTable(
        name=export.name,
        description="\n\n".join([grain, *export.notices()]),
        group="exports",
        digest=export.digest(),
        reads_column_names=False,
        kinds=("parquet", "s3") if export.location.is_s3 else ("parquet",),
        checks=[Check("reject_rate", f"At most {highest * 100:g}% of the matched events are rejected.", reject_rate)],
    )


def connected_export(context: RunContext, name: str) -> Export:
    """Made for each run, whose configuration can change how the lake's S3 is reached."""
    return Export(name, context.settings.exports[name], context.settings.lake_s3)


def _export_newest(context: RunContext, export: Export, hour: Hour) -> HourExport:
    """Plain Parquet has no commit that a slow run could lose.

    So a run whose events changed meanwhile may have written over a newer run's files, and must export again itself.
    """
    hours = HourRange.of(hour)
    attempts: list[HourExport] = []

    def attempt(selection: Selection) -> HourExport:
        def with_payload(events: pl.DataFrame) -> pl.DataFrame:
            rebuilt = pl.when(pl.col("payload_bytes") > 0).then(rebuild_json(events, selection.resolver, "data"))
            return events.select(*_EVENT_COLUMNS, payload=pl.coalesce("raw_data", rebuilt))

        attempts.append(export_hour(export, hour, selection.batches(), with_payload, superseded=attempts))
        if context.events.refresh().files(hours) != selection.files:
            raise ConflictError(f"Other runs keep changing the events of {hour} while they are exported. Run again.")
        return attempts[-1]

    return read_table(context.events, hours, attempt)
