"""Finds the events that two source files both hold, as when the archive merges small files into one.

An event is its time, application, size and `logid`. Without a `logid`, its values take that place, however stored.

- When a file has just gone, each of its rows is dropped if a file written no earlier holds the same event. That file
  may have gone too, so that the result does not depend on when builds happened to look.
- When a file is read, the same goes for rows that were retained before, as far as it brings more copies of their
  event than the listed files had.

Both are one for one, file by file, so an event that a shipper sent twice stays twice. No pair of files is compared a
second time, so nothing needs to be remembered of a match.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import polars as pl

from cx_pipeline.events.ledger import SourceEntry
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import ROW, spread
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.flatten.stored import field_cells
from cx_pipeline.flatten.streaming import batches
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.storage.spill import in_parts

_EVENT = ["timestamp", "hash"]
_NAMING = ["applicationname", "payload_bytes", "logid"]
_IS_UNNAMED = pl.col("logid").fill_null("") == ""
_ENVELOPE = [name for name in FIXED_COLUMNS if name not in ("source_file", "source_row", "overflow", "logid")]
_ROUGH_OUTLINE = pl.col("timestamp").hash(1) ^ pl.col("applicationname").hash(2) ^ pl.col("payload_bytes").hash(3)
_OUTLINE = _ROUGH_OUTLINE ^ pl.col("logid").fill_null("").hash()
"""The same for all copies of an event, and for few other rows."""
_MOST_SUSPECTS = 1_000_000


class Duplicates(NamedTuple):
    dropped: pl.DataFrame
    """`source_file` and `source_row` of the retained rows to drop."""
    overlapping: int
    """How many rows count twice, because two files that hold them are both still listed."""


class DuplicateFinder:
    """For one team's hour. `before` and `after` are its ledger entries, and `read` the files of this build."""

    def __init__(
        self,
        snapshot: Snapshot,
        before: Mapping[str, SourceEntry],
        after: Mapping[str, SourceEntry],
        read: Collection[str],
    ) -> None:
        self._snapshot = snapshot
        self._names = pl.Enum(sorted({*before, *after}))
        # A file that was read again has old rows and new ones, so it is here twice.
        old = [
            (
                key,
                False,
                entry.written,
                not entry.retained,
                key in after and key not in read and not after[key].retained,
                key in after and after[key].retained,
            )
            for key, entry in before.items()
        ]
        new = [(key, True, after[key].written, False, True, False) for key in read]
        flags = dict.fromkeys(["was_listed", "is_listed", "is_retained"], pl.Boolean())
        schema = {"source_file": self._names, "is_new": pl.Boolean(), "written": pl.Float64(), **flags}
        self._files = pl.DataFrame([*old, *new], schema, orient="row")
        # Then no old row has a new duplicate but among the new rows.
        self._is_small_addition = sum(after[key].rows for key in read) <= _MOST_SUSPECTS and all(
            key in after and key not in read and after[key].retained == entry.retained for key, entry in before.items()
        )

    def find(self, old_keys: Sequence[str], new_keys: Sequence[str], overlapping: int | None) -> Duplicates:
        """`overlapping` is the count before this build, if it is known.

        Values are read only if some rows without a `logid` agree in everything else.
        """
        keys = {**dict.fromkeys(old_keys, False), **dict.fromkeys(new_keys, True)}
        known = overlapping if old_keys and self._is_small_addition else None
        nothing = Duplicates(pl.DataFrame(), known or 0)
        if (suspects := self._repeated(keys) if known is None else self._like_any_of(new_keys)) is None:
            return nothing
        if found := self._find(keys, suspects, known, by_values=False):
            return found
        keys = {key: is_new for key, is_new in keys.items() if len(self._places(key, suspects))}
        return self._find(keys, suspects, known, by_values=True) or nothing

    def _repeated(self, keys: Iterable[str]) -> pl.Expr | None:
        """A condition that every row with a duplicate meets. None if there is no such row, as in most hours."""
        outlines = [self._snapshot.scan_file(key).select(outline=_OUTLINE) for key in keys]
        repeated = pl.Series(dtype=pl.UInt64)
        for part in in_parts(batches(pl.concat(outlines)) if outlines else (), ["outline"]):
            if (hashes := part.to_series()).n_unique() < len(hashes):
                repeated.append(hashes.filter(~hashes.is_first_distinct()))
            if len(repeated) > _MOST_SUSPECTS:
                return pl.lit(True)
        return _OUTLINE.is_in(repeated.implode()) if len(repeated) else None

    def _like_any_of(self, keys: Sequence[str]) -> pl.Expr | None:
        """A condition that each copy of those files' events meets. It needs no `logid`, which is slow to read."""
        if not keys:
            return None
        time = pl.col("timestamp")
        rows = pl.concat(self._snapshot.scan_file(key).select(time, rough=_ROUGH_OUTLINE) for key in keys).collect()
        first, last = rows.select(first=time.min(), last=time.max()).row(0)
        is_like = _ROUGH_OUTLINE.is_in(rows["rough"].implode())
        # The bounds let whole row groups be passed over.
        return is_like if rows["timestamp"].has_nulls() else time.is_between(first, last) & is_like

    def _places(self, key: str, suspects: pl.Expr) -> pl.Series:
        rows = self._snapshot.scan_file(key).with_row_index(ROW).filter(suspects)
        return rows.select(ROW).collect(engine="streaming").to_series()

    def _suspect_rows(self, key: str, suspects: pl.Expr) -> Iterator[pl.DataFrame]:
        rows = self._snapshot.scan_file(key).with_row_index(ROW)
        if self._is_small_addition:  # asked for by place, only the row groups that hold them are fetched
            if (places := self._places(key, suspects)).is_empty():
                return iter(())
            suspects = pl.col(ROW).is_in(places.implode())
        return batches(rows.filter(suspects).select("timestamp", *_NAMING, "source_file", "source_row", values=0))

    def _find(
        self, keys: Mapping[str, bool], suspects: pl.Expr, known: int | None, by_values: bool
    ) -> Duplicates | None:
        """With a `known` count of overlapping rows, only what the new rows add to it is counted."""
        dropped = [pl.DataFrame(schema={"source_file": self._names, "source_row": pl.UInt32})]
        overlapping = known or 0
        identities = (
            frame for key, is_new in keys.items() for frame in self._identities(key, is_new, suspects, by_values)
        )
        for rows in in_parts(identities, ["hash"]):
            if rows["hash"].n_unique() == len(rows):
                continue
            rows = rows.with_columns(pl.col("source_file").cat.to(self._names))
            copies = rows.group_by(*_EVENT, "source_file", "is_new").agg(
                pl.any("is_unnamed"), copies=pl.len().cast(pl.Int64)
            )
            copies = copies.filter(pl.len().over(_EVENT) > 1).join(self._files, ["source_file", "is_new"])
            if not by_values and copies["is_unnamed"].any():
                return None
            overlapping += _surplus(copies) - (0 if known is None else _surplus(copies.filter(is_new=False)))
            dropped.append(_replaced_rows(rows, copies))
        return Duplicates(pl.concat(dropped), overlapping)

    def _identities(self, key: str, is_new: bool, suspects: pl.Expr, by_values: bool) -> Iterator[pl.DataFrame]:
        selection = Selection(self._snapshot, [])
        if by_values:
            groups, resolver = row_groups(selection, key), selection.resolver
            frames: Iterable[pl.DataFrame] = (
                rows.with_columns(values=_value_hashes(rows, resolver)) for rows in groups
            )
        else:
            frames = self._suspect_rows(key, suspects)
        name = pl.when(_IS_UNNAMED).then("values").otherwise(pl.col("logid").hash())
        for frame in frames:
            yield (frame.filter(suspects) if by_values else frame).select(
                "timestamp",
                pl.col("source_file").cast(self._names, strict=False).to_physical(),
                pl.col("source_row").cast(pl.UInt32),
                hash=pl.struct(
                    "timestamp", "applicationname", "payload_bytes", name.cast(pl.UInt64).alias("name")
                ).hash(),
                is_new=is_new,
                is_unnamed=_IS_UNNAMED,
            )


def _surplus(copies: pl.DataFrame) -> int:
    return int(copies.filter("is_listed").group_by(_EVENT).agg(pl.sum("copies") - pl.max("copies"))["copies"].sum())


def _replaced_rows(rows: pl.DataFrame, copies: pl.DataFrame) -> pl.DataFrame:
    count, is_later = pl.col("copies_right"), pl.col("written_right") > pl.col("written")
    stays = pl.col("is_listed_right") | (pl.col("is_retained_right") & is_later)
    brought = count * pl.col("is_new_right") - count * pl.col("was_listed_right")
    allowances = (
        copies.filter("is_retained")
        .join(copies, _EVENT, nulls_equal=True)
        .filter(pl.col("written_right") >= pl.col("written"))
        .group_by(*_EVENT, "source_file")
        .agg(allowance=pl.when(pl.first("was_listed")).then((count * stays).max()).otherwise(brought.sum()))
    )
    leaving = rows.filter(~pl.col("is_new")).join(allowances, [*_EVENT, "source_file"], nulls_equal=True)
    nth = pl.int_range(pl.len()).over(*_EVENT, "source_file")
    return leaving.filter(nth < pl.col("allowance")).select("source_file", "source_row")


def _value_hashes(rows: pl.DataFrame, resolver: Resolver) -> pl.Series:
    """A sum over each row's values, so that neither their order nor their columns matter."""
    cells, text = field_cells(rows, resolver), pl.col("text")
    kind, path = (pl.col("key").str.splitn(":", 2).struct[part] for part in (0, 1))
    # Format 1 wrote the fractions inside an array in its own way, where they now stay as they came.
    arrays = cells.filter(kind == "json", text.str.contains(r"[:,\[]-?[0-9]+[.eE]"))["text"].unique()
    alike = pl.Series([msgspec.json.encode(msgspec.json.decode(array)).decode() for array in arrays], dtype=pl.String)
    value = pl.struct(text.replace(arrays, alike), path=path, is_string=kind == "string")
    sums = cells.select(ROW, hash=value.hash()).group_by(ROW).sum().sort(ROW)
    return rows.select(pl.struct(_ENVELOPE).hash()).to_series() + spread(sums["hash"], sums[ROW], len(rows)).fill_null(
        0
    )
