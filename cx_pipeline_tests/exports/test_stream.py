import codecs
import errno
import gzip
import json
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cx_pipeline.errors import CxError, StorageError
from cx_pipeline.exports import json_lines, writer
from cx_pipeline.exports.files import partition_files
from cx_pipeline.exports.files.staging import BatchFolder
from cx_pipeline.exports.records import from_lines
from cx_pipeline_tests.exports.helpers import (
    BY_KEY,
    NUMBERED,
    as_line,
    export_of,
    numbers_in,
    rejects_of,
    run_stream,
    tables_in,
)
from cx_pipeline_tests.support.servers import running, wait_until

SETTINGS = f"""
[exports.x]
destination = "out"
batch_dir = "batch"
parquet_schema = "message m {{ {NUMBERED} }}"
s3_path_dimensions = [{{ name = "k", source = ["key"] }}]
"""


@pytest.fixture
def _one_batch_at_a_time(monkeypatch):
    monkeypatch.setattr(writer, "_BUFFERED_BATCHES", 1)


@pytest.mark.usefixtures("_one_batch_at_a_time")
@pytest.mark.parametrize(
    ("options", "bounds", "files", "largest_group"),
    [
        ({}, {}, range(4, 5), 300),
        ({"max_writers": 0, "max_rowgroup_size": 7}, {}, range(4, 5), 7),
        ({"max_writers": 1}, {}, range(13, 17), 50),
        ({"max_writers": 2, "max_rowgroup_size": 1}, {}, range(10, 17), 1),
        ({"max_rowgroup_size": 20, "max_file_size": 1}, {}, range(12, 20), 20),
        ({"max_file_age": 1e-9}, {}, range(16, 17), 50),
        ({}, {"MAX_BUFFERED_BYTES": 1}, range(4, 5), 30),
        ({"max_rowgroup_size": 5}, {"MAX_COLUMN_CHUNKS": 20}, range(8, 30), 5),
    ],
)
def test_rows_in_are_rows_out_plus_rejects(options, bounds, files, largest_group, monkeypatch):
    for name, value in bounds.items():
        monkeypatch.setattr(partition_files, name, value)
    chance = random.Random(5)
    records = [{"n": n + 0.5 if chance.random() < 0.1 else n, "key": chance.choice("abcd")} for n in range(300)]
    good = [record for record in records if isinstance(record["n"], int)]
    export = export_of(NUMBERED, s3_path_dimensions=BY_KEY, **options)

    written = run_stream(export, *(records[start : start + 75] for start in range(0, 300, 75)))

    by_number = {key: sorted(rows, key=lambda row: row["n"]) for key, rows in written.rows.items()}
    assert by_number == {f"k={key}": [record for record in good if record["key"] == key] for key in "abcd"}
    rejected = sorted((json.loads(reject["message"]) for reject in written.rejects), key=lambda record: record["n"])
    assert rejected == [record for record in records if record not in good]
    counts, tables = written.counts, tables_in(export).values()
    assert (counts.rows_in, counts.written, counts.rejected, counts.files) == (
        300,
        len(good),
        len(rejected),
        len(tables),
    )
    assert counts.bytes == sum(file.size for file in export.table.files())
    assert len(tables) in files
    groups = [file.metadata.row_group(index).num_rows for file in tables for index in range(file.num_row_groups)]
    assert 0 < min(groups) <= max(groups) <= largest_group
    assert [path.name for path in Path("batch").rglob("*") if path.is_file()] == [".lock"]


@pytest.mark.usefixtures("_one_batch_at_a_time")
def test_the_least_recently_used_writer_closes():
    export = export_of(NUMBERED, s3_path_dimensions=BY_KEY, max_writers=2)
    run_stream(export, *([{"n": 0, "key": key}] for key in "abacab"))
    assert sorted(key[2] for key in tables_in(export)) == list("abbc")


@pytest.mark.parametrize(
    "content",
    [b'{"n":1}\n\n{"n":2}\n{"key":"\xff"}', codecs.BOM_UTF8 + b'{"n":1}\r\n \t\r\n{"n":2}\r\n{"key":"\xff"}\r\n\r\n'],
)
@pytest.mark.parametrize("read_bytes", [3, 1000])
def test_files_as_people_save_them(content, read_bytes, monkeypatch):
    monkeypatch.setattr(json_lines, "BATCH_BYTES", read_bytes)
    written = run_stream(export_of(NUMBERED), content)
    assert [row["n"] for row in written.rows[""]] == [1, 2]
    assert [(reject["line"], reject["message"]) for reject in written.rejects] == [(4, r'{"key":"\xff"}')]


def test_an_endless_line_is_rejected_and_the_next_one_read(monkeypatch):
    monkeypatch.setattr(json_lines, "BATCH_BYTES", 50)
    for module in (json_lines, from_lines):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 100)
    export = export_of(NUMBERED)
    (reject,) = run_stream(export, [{"n": 1}, {"n": 2, "key": "x" * 5000}, {"n": 3}]).rejects
    assert (numbers_in(export), reject["line"]) == ([1, 3], 2)
    assert "longer than" in reject["reason"]
    assert len(reject["message"]) < 200


def test_a_runaway_dimension_stops_the_run_and_loses_nothing():
    export = export_of(NUMBERED, s3_path_dimensions=BY_KEY, max_dimension_values=3)
    with pytest.raises(CxError, match=r"dimension k has more than 3 values.*Lines 1 to 2 of input-1"):
        run_stream(export, *([{"n": n, "key": str(n)} for n in pair] for pair in [(1, 2), (3, 4)]))
    assert (numbers_in(export), len(rejects_of(export))) == ([1, 2], 2)


def test_files_outlive_a_failed_upload_and_arrive_once(s3, bucket):
    export = export_of(NUMBERED, s3_path_dimensions=BY_KEY, destination=f"s3://{bucket}-late/table")
    with pytest.raises(StorageError, match=r"bucket does not exist.*the next run uploads them"):
        run_stream(export, [{"n": 1, "key": "a"}, {"n": 2, "key": "b"}, {}])
    done = {path: path.read_bytes() for path in Path("batch").glob("k=?+*.done")}
    assert len(done) == 2

    s3.create_bucket(Bucket=f"{bucket}-late")
    run_stream(export, [{"n": 3, "key": "a"}])
    for path, content in done.items():  # as if killed between an upload and the file's removal
        path.write_bytes(content)
    run_stream(export, [])
    assert (numbers_in(export), len(rejects_of(export))) == ([1, 2, 3], 1)


def test_a_batch_dir_serves_one_process_and_one_export():
    with BatchFolder(Path("batch"), print).locked_for("other"), pytest.raises(CxError, match="Another process"):
        run_stream(export_of(NUMBERED), [])
    Path("batch/k=a+1.done").touch()
    with pytest.raises(CxError, match="holds files of the export other"):
        run_stream(export_of(NUMBERED), [])


def test_the_command_reads_gzip_and_prints_its_counts(cli):
    Path("cx_pipeline.toml").write_text(SETTINGS + "message_matcher = \"Fields[key] != 'skip'\"")
    Path("a.gz").write_bytes(gzip.compress(b'{"n":1}\n{"n":"2"}\n') + gzip.compress(b'{"n":3,"key":"skip"}\n'))
    outcome = cli("partition", "x", "a.gz", "--records", "--format", "json")
    assert outcome.code == 0
    assert json.loads(outcome.out).items() >= {"rows_in": 3, "not_matched": 1, "written": 1, "rejected": 1}.items()
    assert 'out_state/rejects. The first: n: expected a whole number, got "2"' in outcome.err


@pytest.mark.parametrize(
    ("change", "arguments", "problem"),
    [
        (("", ""), ["y"], "Did you mean 'x'?"),
        (("", ""), ["x", "good", "absent"], "absent is not a file"),
        (("", ""), ["x", "cut.gz"], "cut off or damaged"),
        (("", ""), ["x", "wide"], "is UTF-16"),
        (('batch_dir = "batch"', ""), ["x"], "has no batch_dir"),
        (('"batch"', '"out/batch"'), ["x"], "batch_dir lies in the destination"),
        (('"batch"', '"s3://b/batch"'), ["x"], "cannot be on S3"),
        (('name = "k"', 'name = "../k"'), ["x"], "cannot name a dimension"),
        (("parquet_schema", "filename"), ["x"], "has no schema"),
        (("batch_dir", "batchdir"), ["x"], "Did you mean 'batch_dir'?"),
        (("int64", "long"), ["x"], "exports.x.parquet_schema: line 1, column 22"),
    ],
)
def test_the_command_names_what_is_wrong(cli, change, arguments, problem):
    Path("cx_pipeline.toml").write_text(SETTINGS.replace(*change))
    Path("good").write_text('{"n":1}')
    Path("cut.gz").write_bytes(gzip.compress(b'{"n":1}\n')[:-9])
    Path("wide").write_text('{"n":1}\n', encoding="utf-16")
    outcome = cli("partition", *arguments, "--records")
    assert (outcome.code, Path("out").exists()) == (1, False)
    assert problem in outcome.err


def test_a_file_that_fails_is_never_published_and_its_rows_are_reported(cli, monkeypatch):
    write_table = pq.ParquetWriter.write_table

    def fail_on_b(parquet_writer, table, **options):
        if table["key"].to_pylist() == ["b"]:
            raise OSError(errno.EIO, "Input/output error")
        write_table(parquet_writer, table, **options)

    monkeypatch.setattr(pq.ParquetWriter, "write_table", fail_on_b)
    Path("cx_pipeline.toml").write_text(SETTINGS)
    Path("in").write_text('{"n":1,"key":"a"}\n{"n":2,"key":"b"}')
    outcome = cli("partition", "x", "in", "--records")
    assert (outcome.code, numbers_in(export_of(NUMBERED))) == (1, [1])
    assert "1 rows were read but reached no finished file" in outcome.err


@contextmanager
def streaming(settings, *records):
    Path("cx_pipeline.toml").write_text(SETTINGS + settings)
    command = [sys.executable, "-c", "from cx_pipeline.cli.app import main; main()", "partition", "x", "--records"]
    with running(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"".join(map(as_line, records)))
        yield process


def test_files_roll_while_input_is_idle():
    with streaming("max_file_age = 0.1", {"n": 1}) as process:
        wait_until(lambda: list(Path("out").glob("k=UNKNOWN/*.parquet")), "the aged file")
        assert process.poll() is None


def test_sigterm_finishes_every_file_with_what_is_in_the_pipe():
    with streaming("", {"n": 1, "key": "a"}) as process:
        wait_until(lambda: list(Path("batch").glob("*.open")), "the open file")
        process.stdin.write(as_line({"n": 2, "key": "b"}))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert numbers_in(export_of(NUMBERED)) == [1, 2]


def test_a_restart_after_kill_reports_the_open_files_once():
    with streaming("max_writers = 1", {"n": 1, "key": "a"}, {}, {"n": 2, "key": "b"}) as process:
        wait_until(lambda: list(Path("batch").glob("k=b+*.open")), "the second file")
        process.kill()
    export = export_of(NUMBERED)
    (report,) = run_stream(export, []).notices
    assert "k=b+" in report
    assert (numbers_in(export), len(rejects_of(export)), run_stream(export, []).notices) == ([1], 1, [])
