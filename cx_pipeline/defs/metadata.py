"""What a materialization shows in the UI."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dagster as dg
import polars as pl

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.paths import ROOTS, parse_path
from cx_pipeline.lake.read import Selection, collect_period
from cx_pipeline.plain_text import as_code, for_markdown
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.run_context import RunContext
from cx_pipeline.table_spec import BuildResult, TableSpec

if TYPE_CHECKING:
    from cx_pipeline.catalog.registrar import Change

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
        if isinstance(self._spec, DerivedTable) and result.rows and not self._spec.has_fields:
            metadata["preview"] = dg.MetadataValue.md(self._preview(self._spec, result))
        return metadata

    def _preview(self, spec: DerivedTable, result: BuildResult) -> str:
        def first_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
            if spec.preview_order:
                rows = rows.sort(spec.preview_order, descending=True, nulls_last=True)
            return rows.drop("dt", "hr", strict=False).head(_PREVIEW_ROWS)

        return markdown_table(collect_period(self._table, result.period, first_rows))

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
        paths = {name: [path] for name, path in ENVELOPE_PATHS.items()}
        paths |= {"payload_bytes": ["data"], "raw_data": ["data"], "overflow": list(ROOTS)}
        paths |= {name: [field.path] for name, field in Selection(self._table.snapshot, []).resolver.columns}
        return self._lake_columns(paths, {name: [COLUMNS[parse_path(p)[0]] for p in paths[name]] for name in paths})

    def _lake_columns(self, origins: Mapping[str, Sequence[str]], lineage: Mapping[str, Sequence[str]]) -> Metadata:
        snapshot, upstream = self._table.snapshot, dg.AssetKey(self._spec.upstream)
        columns = [
            dg.TableColumn(name, str(dtype), description=as_code(", ".join(origins[name])) if name in origins else None)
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
