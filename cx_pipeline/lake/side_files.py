"""The files that a commit points to through its token: its ledger, and whatever else its builder keeps."""

import gzip
from typing import TypeVar

import msgspec

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.hours import Period
from cx_pipeline.lake.table import Table

LEDGER = "json.gz"
Ledger = TypeVar("Ledger")


def side_folder(period: Period) -> str:
    """Delta's vacuum, Athena and Spark all pass over a name that starts with an underscore."""
    return f"_ledger/{period}"


def token_text(token: int) -> str:
    return f"{token:016x}"


def encode_ledger(ledger: msgspec.Struct) -> bytes:
    return gzip.compress(msgspec.json.encode(ledger), compresslevel=1)


def read_side_file(table: Table, period: Period, token: int, kind: str) -> bytes:
    for file in table.store.files(side_folder(period), starting=token_text(token)):
        if file.key.endswith(kind):
            return table.store.read(file.key)
    raise FileVanishedError(
        f"The ledger of {table.name} for {period} is missing from {table.store.url_of(side_folder(period))}. "
        "Rebuild it with `cx-pipeline run --force`."
    )


def read_ledger(table: Table, period: Period, token: int, ledger_type: type[Ledger]) -> Ledger:
    return msgspec.json.decode(gzip.decompress(read_side_file(table, period, token, LEDGER)), type=ledger_type)
