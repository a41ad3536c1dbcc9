"""What a materialization shows in the UI."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import polars as pl

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.derived.table import DerivedTable, Published
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.paths import ROOTS, parse_path
from cx_pipeline.lake.read import Selection
from cx_pipeline.plain_text import as_code, for_markdown
from cx_pipeline.results import BuildResult
from cx_pipeline.run_context import RAW

_PREVIEW_ROWS = 50
_PREVIEW_WIDTH = 200
_MOST_NAMES = 200

Metadata = dict[str, dg.MetadataValue[Any] | dg.TableSchema | dg.TableColumnLineage | int | float | str | bool]


def build_metadata(result: BuildResult) -> Metadata:
    return {
        "dagster/partition_row_count": result.rows,
        "rows": result.rows,
        "bytes": result.bytes,
        "files": result.files,
        "seconds": round(result.seconds, 3),
        "changed": result.changed,
        "new_columns": len(result.new_columns),
        "new_column_names": ", ".join(result.new_columns[:_MOST_NAMES]),
        **result.counts,
    }


def events_metadata(selection: Selection) -> Metadata:
    paths = {name: [path] for name, path in ENVELOPE_PATHS.items()}
    paths |= {"payload_bytes": ["data"], "raw_data": ["data"], "overflow": list(ROOTS)}
    paths |= {name: [field.path] for name, field in selection.resolver.columns}
    lineage = {name: [COLUMNS[parse_path(path)[0]] for path in its_paths] for name, its_paths in paths.items()}
    return _columns(selection, paths, RAW, lineage)


def derived_metadata(selection: Selection, derivation: DerivedTable, upstream: Selection) -> Metadata:
    lineage = {
        name: [column for source in sources for column in _columns_of(source, upstream)]
        for name, sources in derivation.lineage.items()
    }
    rows = selection.rows
    if derivation.preview_order:
        rows = rows.sort(derivation.preview_order, descending=True, nulls_last=True)
    preview = markdown_table(rows.drop("dt", "hr", strict=False).head(_PREVIEW_ROWS).collect())
    return _columns(selection, derivation.lineage, derivation.upstream, lineage) | {
        "preview": dg.MetadataValue.md(preview)
    }


def published_metadata(name: str, published: Published) -> Metadata:
    columns = [dg.TableColumn(column, its_type) for column, its_type in published.columns.items()]
    return _table(name, published.location, columns)


def markdown_table(frame: pl.DataFrame) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = ("" if cell is None else for_markdown(str(cell)[:_PREVIEW_WIDTH]) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(frame.columns), "|" + " --- |" * frame.width, *map(line, frame.iter_rows())])


def _columns_of(source: str, upstream: Selection) -> list[str]:
    """The upstream columns behind a column name or a field path."""
    if source in upstream.snapshot.schema or source in upstream.snapshot.partitions:
        return [source]
    return [*upstream.resolver.columns.of_path(source).values(), "overflow"]


def _columns(
    selection: Selection, origins: Mapping[str, Sequence[str]], upstream: str, lineage: Mapping[str, Sequence[str]]
) -> Metadata:
    snapshot = selection.snapshot
    schema = {**snapshot.schema, **dict.fromkeys(snapshot.partitions, pl.String())}
    columns = [
        dg.TableColumn(name, str(dtype), description=as_code(", ".join(origins[name])) if origins.get(name) else None)
        for name, dtype in schema.items()
    ]
    key = dg.AssetKey(upstream)
    dependencies = {
        name: [dg.TableColumnDep(key, source) for source in dict.fromkeys(sources)] for name, sources in lineage.items()
    }
    table = _table(snapshot.table.name, snapshot.table.store.url, columns)
    return table | {"dagster/column_lineage": dg.TableColumnLineage(dependencies)}


def _table(name: str, location: str, columns: Sequence[dg.TableColumn]) -> Metadata:
    return {"dagster/table_name": name, "dagster/uri": str(location), "dagster/column_schema": dg.TableSchema(columns)}
