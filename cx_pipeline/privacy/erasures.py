"""The record of erased events, by which every later build leaves them out. It holds digests, and no value.

It lies outside the tables, so that it outlives a lost ledger and a table that is deleted and built again.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
import polars as pl

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import LakeError
from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.cells import Flags, ints, up_to
from cx_pipeline.flatten.kernels.interface import Ints, Words
from cx_pipeline.flatten.pieces import Piece
from cx_pipeline.hours import Period
from cx_pipeline.storage import Store

_FOLDER = "_erased"
_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)
_JSON = msgspec.json.Decoder(float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number)


class Erasure(msgspec.Struct, frozen=True, array_like=True):
    team: str
    outline: int
    """Of its time and size. It tells which few events are worth a digest."""
    digest: str


class Erasures:
    """Of one hour."""

    def __init__(self, records: Iterable[Erasure] = ()) -> None:
        self._records = frozenset(records)
        self._outlines = np.array([record.outline for record in self._records], np.uint64)

    @classmethod
    def read(cls, lake: Store, hour: Period) -> "Erasures":
        def read(key: str) -> list[Erasure]:
            try:
                return msgspec.json.decode(lake.read(key), type=list[Erasure])
            except msgspec.DecodeError:
                raise LakeError(
                    f"{lake.url_of(key)} is damaged, so erased events could come back. Restore it; "
                    "or delete it, build the hour, and erase them again."
                ) from None

        keys = [file.key for file in lake.files(f"{_FOLDER}/{hour}") if file.key.endswith(".json")]
        return cls(record for records in map_requests(read, keys) for record in records)

    def __bool__(self) -> bool:
        return bool(self._records)

    def may_be_among(self, rows: pl.DataFrame) -> Flags:
        """Needs only `timestamp` and `payload_bytes`."""
        return np.isin(_outlines(rows), self._outlines)

    def among(self, team: str, piece: Piece) -> Flags:
        found = self.may_be_among(pl.DataFrame(piece.numbers))
        suspects = ints(np.flatnonzero(found))
        found[suspects] = [record in self._records for record in erasures_of(team, piece, suspects)]
        return found


def record_erasures(lake: Store, hour: Period, records: Sequence[Erasure]) -> None:
    """Each call has a file of its own, so none can overwrite another's."""
    lake.write(f"{_FOLDER}/{hour}/{secrets.token_hex(8)}.json", msgspec.json.encode(records))


def erasures_of(team: str, piece: Piece, rows: Ints | None = None) -> list[Erasure]:
    """The same for an event as it is decoded and as it is stored, and in whichever source file it is.

    A digest is of the outline, the `logid`, the labels and the payload.
    """
    rows = up_to(len(piece)) if rows is None else rows
    values: list[dict[str, object]] = [{} for _ in rows]
    for cells in piece.cells if len(rows) else ():
        for row, key, text in cells.for_rows(rows).to_frame().iter_rows():
            path, kind = Field.from_key(key) if ":" in key else Field(key, "string")
            if not path.startswith(("metadata", "timestamp", "severity", "priorityclass", "source_file")):
                values[row][path] = text if kind == "string" else _JSON.decode(text)
    outlines = _outlines(pl.DataFrame(piece.numbers)[rows]).tolist()
    texts = (msgspec.json.encode(event, order="sorted") for event in zip(outlines, values, strict=True))
    return [
        Erasure(team, outline, hashlib.sha256(text).hexdigest()[:32])
        for outline, text in zip(outlines, texts, strict=True)
    ]


def _outlines(rows: pl.DataFrame) -> Words:
    """Polars' own hashes change from release to release."""
    times, sizes = (
        rows[name].cast(pl.Int64).fill_null(0).to_numpy().view(np.uint64) for name in ("timestamp", "payload_bytes")
    )
    mixed: Words = (times * _ODD_NUMBER + sizes) * _ODD_NUMBER
    return mixed >> np.uint64(24)
