"""Reads values back from a lake with other code than the product's, and says what they should be."""

import json
import re
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable

from cx_pipeline.run_context import RunContext


def leaves(path, value):
    if isinstance(value, dict):
        for key, child in value.items():
            plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key)
            yield from leaves(f"{path}.{key}" if plain else f"{path}[{json.dumps(key, ensure_ascii=False)}]", child)
    elif value is not None:
        yield path, value


def comparable(value):
    """Python holds True equal to 1."""
    if isinstance(value, dict):
        return {key: comparable(child) for key, child in value.items()}
    return list(map(comparable, value)) if isinstance(value, list) else (type(value) is bool, value)


def columns_of(site):
    """Name to (path, kind), for the field columns of `events`."""
    fields = DeltaTable(site.lake.url_of("events")).schema().fields
    return {f.name: (f.metadata["cx.path"], f.metadata["cx.kind"]) for f in fields if f.metadata}


def stored_values(site):
    """For each row in source order, every field's value by its path."""
    columns = columns_of(site)
    plain_names = {path: name for name, (path, _) in reversed(columns.items())}
    files = map(Path, DeltaTable(site.lake.url_of("events")).file_uris())
    rows = [row for file in files for row in pq.read_table(file, partitioning=None).to_pylist()]
    found = []
    for row in sorted(rows, key=lambda row: (row["source_file"], row["source_row"])):
        originals, plain = [(path, json.loads(text)) for path, text in row["overflow"] or ()], {}
        for name, value in row.items():
            if name in columns and value is not None:
                path, kind = columns[name]
                value = json.loads(value) if kind == "json" else value
                if name == plain_names[path]:
                    plain[path] = value
                else:
                    originals.append((path, value))
        assert len(originals) == len(dict(originals)), f"a value is stored twice: {originals}"
        found.append(plain | dict(originals))
    return found


def stray_files(site):
    """Whatever is in a table's folder but is neither its log, a current data file, nor a current ledger."""
    lake, strays = RunContext(site.settings).lake, []
    for name in lake.table_names():
        table = lake.table(name)
        uris = DeltaTable(table.store.url, storage_options=table.store.engine_options()).file_uris()
        ledgers = tuple(f"_ledger/{period}/{version:016x}-" for period, version in table.snapshot.versions.items())
        for file in table.store.files():
            if not file.key.startswith(("_delta_log/", *ledgers)) and table.store.url_of(file.key) not in uris:
                strays.append(f"{name}/{file.key}")
    return strays
