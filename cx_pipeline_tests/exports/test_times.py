import json
from datetime import UTC, date, datetime, time
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture
def export(site, cli):
    def run(field, lines, source="'at'"):
        site.configure(
            f"[exports.x]\ndestination = 'out'\nbatch_dir = 'batch'\nparquet_schema = 'message m {{ {field}; }}'\n"
            f"s3_path_dimensions = [{{ name = 'hour', source = {source}, dateformat = '%d_%H' }}]"
        )
        Path("in.jsonl").write_text(lines)
        return cli("partition", "x", "in.jsonl", "--records")

    return run


@pytest.mark.parametrize(
    ("field", "text", "value", "folder"),
    [
        (
            "int64 at (TIMESTAMP(MILLIS,true))",
            "2026-03-28T10:10:00.5+02:00",
            datetime(2026, 3, 28, 8, 10, 0, 500_000, UTC),
            "28_08",
        ),
        (
            "int64 at (TIMESTAMP(NANOS,true))",
            "1969-12-31 23:59:59.000001000",
            datetime(1969, 12, 31, 23, 59, 59, 1, UTC),
            "31_23",
        ),
        ("int32 at (DATE)", "2026-03-28", date(2026, 3, 28), "28_00"),
        ("int32 at (TIME_MILLIS)", "08:10:01.25", time(8, 10, 1, 250_000), "01_08"),
        ("binary at (STRING)", "2026-03-28T08:10:00Z", "2026-03-28T08:10:00Z", "28_08"),
    ],
)
def test_iso_text_fills_a_column_and_a_dimension(export, field, text, value, folder):
    assert export(f"required {field}", json.dumps({"at": text}), "['at']").code == 0
    assert pl.read_parquet("out/**/*.parquet", hive_partitioning=True).rows() == [(value, folder)]


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ('{"at": "2026-03-28T08:10:00.0001Z"}', "would be cut"),
        ('{"at": "2026-02-30T08:10:00Z"}', "ISO text"),
        ('[\n  {"at": 1},\n  {"at": 2}\n]', "one JSON array"),
        ('\ufeff[{"at": 1}]', "one JSON array"),
    ],
)
def test_a_run_that_can_write_nothing_fails_and_says_why(export, lines, told):
    outcome = export("required int64 at (TIMESTAMP(MILLIS,true))", lines, "['at']")
    assert (outcome.code, told in outcome.err, Path("out").exists()) == (1, True, False)
