"""Sets up an export, feeds it, and reads back what it wrote."""

import io
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow.parquet as pq

from cx_pipeline.exports.export import Export, ExportCounts
from cx_pipeline.exports.json_lines import Lines
from cx_pipeline.exports.records.from_lines import LineDecoder
from cx_pipeline.exports.stream import Stream
from cx_pipeline.settings.exports import ExportSettings
from cx_pipeline.settings.section import Location

BY_KEY = [{"name": "k", "source": ["key"]}]
NUMBERED = "required int64 n; optional binary key (STRING);"


def export_of(fields=None, **options):
    defaults = {"destination": "out", "batch_dir": "batch", "s3_path_dimensions": []}
    schema = {"parquet_schema": f"message m {{ {fields} }}"} if fields else {}
    settings = msgspec.convert(
        defaults | schema | options, ExportSettings, dec_hook=lambda _, text: Location.resolve(text, Path.cwd())
    )
    return Export("x", settings)


def as_line(value):
    return (value if isinstance(value, str) else json.dumps(value)).encode() + b"\n"


def assemble(export, values, bare_records=False):
    """Without files: the rows, their partitions, and the rejects by position."""
    assembler = export.assembler(bare_records=bare_records)
    decoder = LineDecoder(assembler.variables, assembler.embeddable, bare_records=bare_records)
    result = assembler.assemble(decoder.decode(Lines("test", list(map(as_line, values)), range(len(values)))))
    result.rows.validate(full=True)
    errors = {index: f"{error.path}: {error.reason}" for index, error in result.errors.items()}
    return result.rows.to_pylist(maps_as_pydicts="strict"), result.partitions.to_list(), errors


def tables_in(export):
    return {file.key: pq.ParquetFile(io.BytesIO(export.table.read(file.key))) for file in export.table.files()}


def rows_by_partition(export):
    rows = defaultdict(list)
    for key, file in tables_in(export).items():
        rows[key.rpartition("/")[0]] += file.read().to_pylist(maps_as_pydicts="strict")
    return dict(rows)


def numbers_in(export):
    return sorted(row["n"] for rows in rows_by_partition(export).values() for row in rows)


def rejects_of(export):
    files = export.state.files("rejects")
    return [json.loads(line) for file in files for line in export.state.read(file.key).splitlines()]


@dataclass
class Written:
    counts: ExportCounts
    rows: dict[str, list[dict]]
    rejects: list[dict]
    notices: list[str]


def run_stream(export, *batches, bare_records=True):
    """Each batch is a file."""
    paths = [Path(f"input-{number}.jsonl") for number in range(len(batches))]
    for path, batch in zip(paths, batches, strict=True):
        path.write_bytes(batch if isinstance(batch, bytes) else b"".join(map(as_line, batch)))
    notices = []
    stream = Stream(export, notices.append, bare_records=bare_records)
    stream.run(paths)
    return Written(stream.counts, rows_by_partition(export), rejects_of(export), notices)
