"""What a materialization shows in the UI."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dagster as dg
import polars as pl

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS, WARNING_AND_ABOVE
from cx_pipeline.fields.paths import ROOTS, parse_path
from cx_pipeline.lake.read import Selection, collect_period
from cx_pipeline.plain_text import as_code, for_markdown
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.run_context import RunContext
from cx_pipeline.table_spec import BuildResult, TableSpec

if TYPE_CHECKING:
    from cx_pipeline.catalog.registrar import Change

_FOLDERS = {"team_id": "The team.", "dt": "The day, in UTC.", "hr": "The hour of the day, in UTC."}
_PREVIEW_ROWS = 50
_PREVIEW_WIDTH = 200
_MOST_NAMES = 200
_MOST_COLUMNS_REPEATED = 40

Metadata = dict[str, dg.MetadataValue[Any] | dg.TableSchema | dg.TableColumnLineage | int | float | str | bool]


class TableMetadata:
    """Describes the periods of one table."""

    def __init__(self, run: RunContext, spec: TableSpec[Any], instance: dg.DagsterInstance) -> None:
        self._run = run
        self._spec = spec
        self._table = spec.table(run)
        self._is_new_to_dagster = instance.get_latest_materialization_event(dg.AssetKey(spec.name)) is None

    def of(self, result: BuildResult) -> Metadata:
        """The columns of a wide table take most of a megabyte, so they are recorded only when they change."""
        metadata: Metadata = {
            "dagster/partition_row_count": result.rows,
            "rows": result.rows,
            "bytes": result.bytes,
            "files": result.files,
            "seconds": round(result.seconds, 3),
            "changed": result.changed,
            "new_columns": len(result.new_columns),
            "new_column_names": ", ".join(result.new_columns[:_MOST_NAMES]),
            **result.counts,
            "dagster/table_name": self._spec.name,
            "dagster/uri": self._table.store.url,
        }
        if result.new_columns or self._is_new_to_dagster or len(self._table.snapshot.schema) <= _MOST_COLUMNS_REPEATED:
            metadata |= self._columns
            self._is_new_to_dagster = False
        is_derived = isinstance(self._spec, DerivedTable)
        if result.rows and (self._spec.preview_order or (is_derived and not self._spec.has_fields)):
            metadata["preview"] = dg.MetadataValue.md(self._preview(result))
        if isinstance(self._spec, DerivedTable) and (figures := self._spec.figures):
            metadata |= collect_period(self._table, result.period, lambda rows: rows.select(**figures)).row(
                0, named=True
            )
        return metadata

    def _preview(self, result: BuildResult) -> str:
        def first_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
            order = [pl.col(name) for name in self._spec.preview_order]
            if self._table.snapshot.schema.get("severity") == pl.String:
                order.insert(0, pl.col("severity").cast(pl.Enum(WARNING_AND_ABOVE), strict=False))
            in_order = rows.sort(order, descending=True, nulls_last=True) if order else rows
            return in_order.drop(set(self._table.snapshot.partitions) - {"team_id"}).head(_PREVIEW_ROWS)

        shown = collect_period(self._table, result.period, first_rows)
        part = f"{len(shown)} of {result.rows:,} rows.\n\n" if len(shown) < result.rows else ""
        return part + markdown_table(shown)

    @cached_property
    def _columns(self) -> Metadata:
        if self._spec.name in self._run.settings.exports:
            return self._export_columns()
        if isinstance(self._spec, DerivedTable):
            origins, upstream = self._spec.lineage, Selection(self._run.lake.table(self._spec.upstream).snapshot, [])
            own_fields = {name: [field.path] for name, field in self._table.snapshot.field_columns}  # of a child table
            sources = {**origins, **dict.fromkeys(own_fields, origins.get("overflow", ()))}
            lineage = {name: [c for one in sources[name] for c in _columns_of(one, upstream)] for name in sources}
            return self._lake_columns({**origins, **own_fields}, lineage)
        if not self._spec.has_fields:
            return self._lake_columns({}, {})
        paths = {name: [path] for name, path in ENVELOPE_PATHS.items()}
        paths |= {"payload_bytes": ["data"], "raw_data": ["data"], "overflow": list(ROOTS)}
        paths |= {name: [field.path] for name, field in Selection(self._table.snapshot, []).resolver.columns}
        return self._lake_columns(paths, {name: [COLUMNS[parse_path(p)[0]] for p in paths[name]] for name in paths})

    def _lake_columns(self, origins: Mapping[str, Sequence[str]], lineage: Mapping[str, Sequence[str]]) -> Metadata:
        snapshot, upstream = self._table.snapshot, dg.AssetKey(self._spec.upstream)
        meanings = (
            {name: as_code(", ".join(its)) for name, its in origins.items()} | _FOLDERS | dict(self._spec.columns)
        )
        columns = [
            dg.TableColumn(name, str(dtype), description=meanings.get(name))
            for name, dtype in {**snapshot.schema, **dict.fromkeys(snapshot.partitions, pl.String())}.items()
        ]
        dependencies = {
            name: [dg.TableColumnDep(upstream, source) for source in dict.fromkeys(sources)]
            for name, sources in lineage.items()
        }
        return {
            "dagster/column_schema": dg.TableSchema(columns),
            "dagster/column_lineage": dg.TableColumnLineage(dependencies),
        }

    def _export_columns(self) -> Metadata:
        from cx_pipeline.exports.table import connected_export

        export = connected_export(self._run, self._spec.name)
        types = {field.name: str(field.type) for field in export.arrow_schema}
        types |= dict.fromkeys(export.partition_columns, "string")
        columns = [dg.TableColumn(column, its_type) for column, its_type in types.items()]
        return {"dagster/uri": str(export.location), "dagster/column_schema": dg.TableSchema(columns)}


def change_metadata(changes: Sequence["Change"]) -> Metadata:
    return {
        "partitions_added": sum(change.partitions_added for change in changes),
        "glue": dg.MetadataValue.md("\n".join(f"- {for_markdown(str(change))}" for change in changes)),
    }


def markdown_table(frame: pl.DataFrame) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = ("" if cell is None else for_markdown(str(cell)[:_PREVIEW_WIDTH]) for cell in cells)
        return f"| {' | '.join(texts)} |"

    frame = _masked(frame)
    return "\n".join([line(frame.columns), "|" + " --- |" * frame.width, *map(line, frame.iter_rows())])


def _masked(frame: pl.DataFrame) -> pl.DataFrame:
    """A column may be a capture or a group that holds nothing but a password or a card number."""
    texts = [values.cast(pl.String) for values in frame if values.dtype == pl.String or values.dtype.is_integer()]
    return frame.with_columns(for_display(values, key=values.name) for values in texts)


def _columns_of(source: str, upstream: Selection) -> list[str]:
    """The upstream columns behind a column name or a field path."""
    if source in upstream.snapshot.schema or source in upstream.snapshot.partitions:
        return [source]
    paths = upstream.resolver.named[source].paths if source in upstream.resolver.named else [source]
    return [*(name for path in paths for name in upstream.resolver.columns.of_path(path).values()), "overflow"]
