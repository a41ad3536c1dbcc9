"""Each way to turn one archive hour into flat zstd Parquet: `python -m benchmarks.contenders NAME ARCHIVE OUT`.

The peers only find the fields and write them. They keep no ledger, and some change or drop awkward values.
`duckdb_sampled` guesses the fields from 20,480 rows and drops the rest.
"""

import io
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

COLUMNS = ["src_obj__event_metadata", "src_obj__event_labels", "src_obj__user_data"]
HOUR = "2026-03-28T08"


def files_of(archive: Path) -> list[str]:
    return sorted(str(path) for path in archive.rglob("*.parquet"))


def leaves(tree: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, value in tree.items():
        yield from leaves(value, (*path, key)) if isinstance(value, dict) and value else [(*path, key)]


def unnest(frame: Any) -> Any:
    import polars as pl

    while structs := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(structs, separator="__")
    return frame


def run_cx_pipeline(archive: Path, out: Path) -> None:
    import cx_pipeline as cx

    cx.flatten_hour(cx.load_settings(source=archive, lake=out), HOUR)


def run_duckdb(archive: Path, out: Path, sample: str = "") -> None:
    import duckdb

    db = duckdb.connect(config={"preserve_insertion_order": False})
    named = ", ".join(f"{column} as c{i}" for i, column in enumerate(COLUMNS))
    db.execute(f"create view raw as select {named} from read_parquet({files_of(archive)}, hive_partitioning=false)")
    find = "select json_group_structure(c0::json), json_group_structure(c1::json), json_group_structure(c2::json) from "
    source = "raw"
    try:
        shapes = db.execute(find + f"(from {source} {sample})").fetchall()[0]
    except duckdb.ConversionException:  # some payloads are not JSON: leave those out
        source = "(select c0, c1, case when json_valid(c2) then c2 end as c2 from raw)"
        shapes = db.execute(find + f"(from {source} {sample})").fetchall()[0]
    decoded = ", ".join(f"from_json(c{i}, '{shape}') as c{i}" for i, shape in enumerate(shapes))
    flat = ", ".join(
        f"c{i}." + ".".join(f'"{key}"' for key in path) + f' as "c{i}__{"__".join(path)}"'
        for i, shape in enumerate(shapes)
        for path in leaves(json.loads(shape))
    )
    target = f"'{out}/0.parquet' (compression zstd, compression_level 1)"
    db.execute(f"copy (select {flat} from (select {decoded} from {source})) to {target}")


def run_duckdb_sampled(archive: Path, out: Path) -> None:
    run_duckdb(archive, out, sample="limit 20480")


def run_clickhouse(archive: Path, out: Path) -> None:
    from chdb import session

    db = session.Session()
    db.query("set use_hive_partitioning = 0")
    db.query("create table t (c0 JSON, c1 JSON, c2 JSON) engine Memory")
    source = f"file('{Path(files_of(archive)[0]).parent}/*.parquet', Parquet)"
    try:
        db.query(f"insert into t select {', '.join(COLUMNS)} from {source}")
    except RuntimeError:  # some payloads are not JSON: leave those out
        db.query("truncate table t")
        payload = f"if(isValidJSON({COLUMNS[2]}), {COLUMNS[2]}, '{{}}')"
        db.query(f"insert into t select {COLUMNS[0]}, {COLUMNS[1]}, {payload} from {source}")
    find = ", ".join(f"distinctJSONPathsAndTypes(c{i})" for i in range(3))
    found = json.loads(db.query(f"select {find} from t", "JSONCompact").bytes())["data"][0]
    flat = ", ".join(
        (f"toString(c{i}.`{path}`)" if "Dynamic" in kind else f"c{i}.`{path}`.:`{kind}`") + f" as `c{i}_{path}_{n}`"
        for i, paths in enumerate(found)
        for path, kinds in paths.items()
        for n, kind in enumerate(kinds)
    )
    db.query(f"insert into function file('{out}/0.parquet', Parquet) select {flat} from t", "CSV")


def run_polars(archive: Path, out: Path) -> None:
    import polars as pl

    def convert(path: str) -> None:
        raw = pl.read_parquet(path, columns=COLUMNS, hive_partitioning=False)
        frame = pl.DataFrame([raw[column].str.json_decode(infer_schema_length=None) for column in COLUMNS])
        unnest(frame).write_parquet(out / Path(path).name, compression_level=1)

    list(ThreadPoolExecutor(os.cpu_count()).map(convert, files_of(archive)))


def run_pyarrow(archive: Path, out: Path) -> None:
    import polars as pl
    import pyarrow.json

    def decode(column: pl.Series) -> pl.Series:
        lines = io.BytesIO(column.str.join("\n").cast(pl.Binary)[0])
        return pl.DataFrame(pyarrow.json.read_json(lines)).to_struct(column.name)

    for path in files_of(archive):
        raw = pl.read_parquet(path, columns=COLUMNS, hive_partitioning=False)
        frame = pl.DataFrame([decode(raw[column]) for column in COLUMNS])
        unnest(frame).write_parquet(out / Path(path).name, compression_level=1)


def run_pandas(archive: Path, out: Path) -> None:
    import pandas as pd

    for path in files_of(archive):
        raw = pd.read_parquet(path, columns=COLUMNS)
        parts = [pd.json_normalize(raw[c].map(json.loads).tolist(), sep="__").add_prefix(c) for c in COLUMNS]
        pd.concat(parts, axis=1).to_parquet(out / Path(path).name, compression="zstd")


CONTENDERS = {name[4:]: job for name, job in list(globals().items()) if name.startswith("run_")}


if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
