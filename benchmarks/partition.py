"""Times `cx-pipeline partition` beside a plain PyArrow script and DuckDB's partitioned COPY, as whole processes.

python -m benchmarks.partition [--messages 1000000] [--partitions 100] [--repeats 3]
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import Measurement, measure, print_table

SETTINGS = """
[exports.orders]
destination = "out"
batch_dir = "batch"
message_matcher = "Type == 'order'"
json_objects = ["Payload"]
metadata_group = "metadata"
s3_path_dimensions = [{ name = "shop", source = "Fields[shop]" }]
parquet_schema = '''
message orders {
    required group metadata { required int64 Timestamp; optional binary country (STRING); }
    required binary id (STRING);
    optional double total;
    optional boolean paid;
    optional group client { optional binary os (STRING); optional int32 build; }
    repeated group items { required binary sku (STRING); required int32 count; }
}'''
"""

PYARROW = """
import json, pyarrow as pa, pyarrow.dataset as ds
schema = pa.schema({
    "metadata": pa.struct({"Timestamp": pa.int64(), "country": pa.string()}),
    "id": pa.string(), "total": pa.float64(), "paid": pa.bool_(),
    "client": pa.struct({"os": pa.string(), "build": pa.int32()}),
    "items": pa.list_(pa.struct({"sku": pa.string(), "count": pa.int32()})),
    "shop": pa.string(),
})
def batches():
    rows = []
    for line in open("messages.jsonl"):
        message = json.loads(line)
        if message["Type"] == "order":
            row, fields = json.loads(message["Payload"]), message["Fields"]
            row["metadata"] = {"Timestamp": message["Timestamp"], "country": fields.get("country")}
            row["shop"] = fields["shop"]
            rows.append(row)
        if len(rows) == 50_000:
            yield pa.RecordBatch.from_pylist(rows, schema)
            rows = []
    yield pa.RecordBatch.from_pylist(rows, schema)
ds.write_dataset(batches(), "out", schema=schema, format="parquet", partitioning=["shop"], partitioning_flavor="hive")
"""

DUCKDB = """
import duckdb
duckdb.sql('''
COPY (
    SELECT {'Timestamp': "Timestamp", 'country': Fields.country} AS metadata, Fields.shop AS shop,
        unnest(from_json(Payload, '{"id": "VARCHAR", "total": "DOUBLE", "paid": "BOOLEAN",
            "client": {"os": "VARCHAR", "build": "INTEGER"}, "items": [{"sku": "VARCHAR", "count": "INTEGER"}]}'))
    FROM read_ndjson('messages.jsonl', columns = {'Type': 'VARCHAR', 'Timestamp': 'BIGINT', 'Payload': 'VARCHAR',
        'Fields': 'STRUCT(shop VARCHAR, country VARCHAR)'})
    WHERE Type = 'order'
) TO 'out' (FORMAT parquet, PARTITION_BY shop)''')
"""

COUNT_ROWS = "import duckdb; print(duckdb.sql(\"SELECT count(*) FROM 'out/*/*.parquet'\").fetchall()[0][0])"
CONTENDERS = {
    "`cx-pipeline partition`": [
        "from cx_pipeline.cli.app import main; main()",
        "partition",
        "orders",
        "messages.jsonl",
    ],
    "`json.loads` and `write_dataset`": [PYARROW],
    "DuckDB `COPY`": [DUCKDB],
}


def write_messages(path: Path, count: int, partitions: int) -> None:
    chance = random.Random(1)
    with path.open("w") as file:
        for number in range(count):
            order = {
                "id": f"{chance.getrandbits(96):024x}",
                "total": chance.randrange(100_000) / 100,
                "paid": chance.random() < 0.9,
                "client": {"os": chance.choice(["Linux", "Android", "iOS"]), "build": chance.randrange(500)},
                "items": [{"sku": f"sku-{chance.randrange(5000)}", "count": 1 + item} for item in range(number % 4)],
                "note": "not in the schema",
            }
            fields = {"shop": f"shop-{chance.randrange(partitions)}", "country": chance.choice(["DE", "IL", "US"])}
            nanoseconds = 1_774_684_800 * 10**9 + number * 10**6
            message = {"Type": "order", "Timestamp": nanoseconds, "Fields": fields, "Payload": json.dumps(order)}
            file.write(json.dumps(message) + "\n")


def measure_run(arguments: list[str], folder: Path, rows: int) -> Measurement:
    """The run's output must hold every row."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    measured = measure([sys.executable, "-c", *arguments], cwd=folder)
    if int(subprocess.check_output([sys.executable, "-c", COUNT_ROWS], cwd=folder)) != rows:
        sys.exit("A run lost rows.")
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cx_pipeline.toml").write_text(SETTINGS)
        write_messages(folder / "messages.jsonl", options.messages, options.partitions)
        best = (
            (name, min(measure_run(arguments, folder, options.messages) for _ in range(options.repeats)))
            for name, arguments in CONTENDERS.items()
        )
        print_table(
            [f"{options.messages:,} messages, {options.partitions} partitions", "Seconds", "Peak MB"],
            ([name, f"{seconds:.1f}", f"{peak:.0f}"] for name, (seconds, peak) in best),
        )


if __name__ == "__main__":
    main()
