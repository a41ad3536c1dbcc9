"""Mozilla's schemas and sample documents, read back by two engines."""

import json
import struct
from pathlib import Path

import duckdb
import pytest

from cx_pipeline.exports.schema.syntax import parse_declarations
from cx_pipeline_tests.conftest import SHARED_DATA, needs_shared_data
from cx_pipeline_tests.exports.helpers import export_of, rows_by_partition, run_stream

pytestmark = needs_shared_data
FOLDER = SHARED_DATA / "parquet_schemas"
PAST_INT64 = "18446744073709552000"  # in an int64 column of untrustedModules, where it would wrap
MANIFEST = json.loads((FOLDER / "MANIFEST.json").read_text()) if FOLDER.is_dir() else {"schemas": []}


def expected_fields(declarations, values):
    return {str(field.name): expected(field, values.get(field.name)) for field in declarations}


def expected(field, value, is_item=False):
    """What a conforming value must read back as, worked out from the declaration alone."""
    if field.repetition == "repeated" and not is_item:
        return [expected(field, item, True) for item in value or []]
    if value is None:
        return None
    if field.annotation == "LIST":
        return [expected(field.children[0].children[0], item) for item in value]
    if field.annotation == "MAP":
        return {key: expected(field.children[0].children[1], item) for key, item in value.items()}
    if field.annotation == "TUPLE":
        value = dict(zip([child.name for child in field.children], value, strict=False))
    if field.children:
        return expected_fields(field.children, value)
    if field.type == "float":
        return struct.unpack("f", struct.pack("f", value))[0]
    return value.encode() if field.type == "binary" and not field.annotation else value


@pytest.mark.parametrize("entry", MANIFEST["schemas"], ids=lambda entry: entry["id"])
def test_samples_read_back_equal(entry):
    folder, fixture = FOLDER / entry["id"], MANIFEST["metadata_fixture"]
    group, prefix = entry["metadata_group"], entry["metadata_prefix"]
    export = export_of(
        parquet_schema_file=str(folder / "schema.parquetmr.txt"),
        json_objects=[] if "heka-message-mode" in entry["features"] else ["Payload"],
        metadata_group=group,
        metadata_prefix=prefix,
    )
    export.assembler()
    assert export.schema.leaves == entry["leaves"]
    if not (samples := [(folder / sample["file"]).read_text() for sample in entry["samples"]]):
        return
    wrapping = [sample for sample in samples if PAST_INT64 in sample]
    samples = [sample.replace(PAST_INT64, "-1") for sample in samples]
    messages = [fixture | {"Fields": fixture, "Payload": sample} for sample in samples + wrapping]
    written = run_stream(export, messages, bare_records=False)

    declarations = parse_declarations((folder / "schema.parquetmr.txt").read_text())
    metadata = {group: fixture} | {f"{prefix}{name}": value for name, value in fixture.items()}
    rows = [expected_fields(declarations, json.loads(sample) | metadata) for sample in samples]
    assert written.rows == {"": rows}
    assert [reject["reason"].split()[0] for reject in written.rejects] == [PAST_INT64] * len(wrapping)
    with duckdb.connect() as engine:
        assert [row for (row,) in engine.sql("SELECT t FROM 'out/*.parquet' t").fetchall()] == rows


def test_a_testpilot_ping_becomes_the_nested_file(cli):
    folder = FOLDER / "telemetry__testpilot.4"
    settings = f"""
        [exports.x]
        destination = "out"
        filename = "s3_parquet.lua"
        message_matcher = "Type == 'telemetry' && Fields[docType] == 'testpilot'"
        ticker_interval = 60
        preserve_data = false
        parquet_schema_file = '{folder / "schema.parquetmr.txt"}'
        metadata_group = "metadata"
        json_objects = ["Fields[submission]", "Fields[environment.system]"]
        batch_dir = "batch"
        hive_compatible = true
        s3_path_dimensions = [
            {{ name = "_submission_date", source = "Fields[submissionDate]" }},
            {{ name = "SECOND", source = "Timestamp", dateformat = "%Y-%m-%d-%H", scaling_factor = 1e-9 }},
        ]
    """
    ping = json.loads((folder / "testpilot.4.sample.pass.json").read_text())
    system = ping["environment"].pop("system")
    fields = {"submission": json.dumps(ping), "environment.system": json.dumps(system)}
    fields |= {"docType": "testpilot", "submissionDate": "20170714"}
    Path("in.jsonl").write_text(json.dumps({"Type": "telemetry", "Timestamp": 15 * 10**17 + 1, "Fields": fields}))

    Path("cx_pipeline.toml").write_text(settings.replace("SECOND", "_submission_date"))
    assert "'_submission_date' twice" in cli("partition", "x", "in.jsonl").err
    Path("cx_pipeline.toml").write_text(settings.replace("SECOND", "hour"))
    assert "PyArrow skips such folders" in cli("partition", "x", "in.jsonl").err

    (row,) = rows_by_partition(export_of("optional int32 a;"))["_submission_date=20170714/hour=2017-07-14-02"]
    assert (row["client_id"], row["metadata"]["timestamp"]) == (ping["clientId"], 15 * 10**17 + 1)
    assert row["environment"] == {"system": {"os": {key: system["os"][key] for key in ("name", "version")}}}
    assert row["payload"] == {key: ping["payload"][key] for key in ("version", "test", "events")}
