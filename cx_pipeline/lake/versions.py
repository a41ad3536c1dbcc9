"""A token names one state of one period of a table. It is the version of a Delta app transaction.

Its high bits are a fingerprint of what the state was built from, so the log alone shows what is current. Its low bits
are random, so going from A to B and back to A gives a new token.
"""

import hashlib
import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import count

import msgspec
import pyarrow.parquet as pq

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.hours import Period
from cx_pipeline.storage import Store
from cx_pipeline.storage.parquet_columns import local_columns

NO_TOKEN = 0
_FINGERPRINT_BYTES = 5
_RANDOM_BITS = 23
_APP = "cx_pipeline:"


def app_id(period: Period | str) -> str:
    return f"{_APP}{period}"


def fingerprint(parts: Iterable[object]) -> int:
    return int.from_bytes(hashlib.sha256("\n".join(map(str, parts)).encode()).digest()[:_FINGERPRINT_BYTES])


def new_token(inputs: int, replacing: int) -> int:
    candidates = (inputs << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS) for _ in count())
    return next(token for token in candidates if token not in (replacing, NO_TOKEN))


def was_built_from(token: int, inputs: int) -> bool:
    return token != NO_TOKEN and token >> _RANDOM_BITS == inputs


class _Transaction(msgspec.Struct, rename="camel"):
    app_id: str
    version: int


class _Action(msgspec.Struct):
    txn: _Transaction | None = None


class _Checkpoint(msgspec.Struct):
    version: int


def read_tokens(table: Store) -> dict[str, int]:
    """Every period's token, in about a dozen requests. deltalake would read the log again for each period."""
    log = table.child("_delta_log")
    versions: dict[str, int] = {}
    first = 0
    with suppress(FileVanishedError):
        checkpoint = msgspec.json.decode(log.read("_last_checkpoint"), type=_Checkpoint).version
        for part in log.files(starting=f"{checkpoint:020}.checkpoint."):
            if part.key.endswith(".parquet"):
                with (
                    local_columns(log, part, lambda name: name.startswith("txn.")) as path,
                    pq.ParquetFile(path) as file,
                ):
                    ids, numbers = (file.read([f"txn.{name}"]).flatten()[0] for name in ("appId", "version"))
                    versions.update(zip(ids.drop_null().to_pylist(), numbers.drop_null().to_pylist(), strict=True))
        first = checkpoint + 1
    decoder = msgspec.json.Decoder(_Action)
    with suppress(FileVanishedError):
        for version in count(first):
            actions = decoder.decode_lines(log.read(f"{version:020}.json"))
            versions.update((action.txn.app_id, action.txn.version) for action in actions if action.txn)
    return {
        name.removeprefix(_APP): token
        for name, token in versions.items()
        if name.startswith(_APP) and token != NO_TOKEN
    }
