"""Reads an event's time from ISO text or an epoch number."""

import re
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa

TIMESTAMP = pl.Datetime("us", "UTC")

_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?"
_ISO_FORMS = {f"{_ISO}$": pa.timestamp("ns"), f"{_ISO}(Z|[+-][0-9]{{2}}:[0-9]{{2}})$": pa.timestamp("ns", "UTC")}
_EPOCH = r"^[0-9]+(\.[0-9]+)?$"
_LOG_FORMS = (
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f %#z",
    "%a, %d %b %Y %H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S",
    "%a %b %d %H:%M:%S%.f %Y",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %I:%M:%S %p",
)
_YEAR_10000 = 253_402_300_800 * 10**6


def read_timestamps(array: pa.StringArray) -> pl.Series:
    """Microseconds in UTC, finer digits cut; null where a text is no time."""
    # Arrow reads ISO text seven times as fast as Polars, but all of a column or none of it.
    for pattern, arrow_type in _ISO_FORMS.items():
        if len(array) and re.match(pattern, array[0].as_py()) and (times := _read_iso(array, arrow_type)) is not None:
            return times
    texts = pl.Series(array)
    times = _read_epochs(_matching(texts, _EPOCH))
    for pattern, arrow_type in _ISO_FORMS.items():
        if (more := _read_iso(_matching(texts, pattern).to_arrow(), arrow_type)) is not None:
            times = times.fill_null(more)
    others = texts.filter(times.is_null() & ~texts.str.contains(_EPOCH)).unique()
    if others.is_empty():
        return times
    moments = pl.Series([_read_unusual(text) for text in others], dtype=TIMESTAMP)
    return times.fill_null(texts.replace_strict(others, moments, default=None, return_dtype=TIMESTAMP))


def read_log_times(texts: pl.Series) -> pl.Series:
    """Also as log lines write them. A time without a zone is UTC, and one without a year is null."""
    tidy = (
        texts.str.replace(r"(:[0-9]{2}),([0-9])", "$1.$2")
        .str.replace(" (UTC|GMT)( |$)", "$2")
        .str.replace_all(r"\s\s+|[\t\u202f]", " ")
    )
    times = pl.Series(texts.name, dtype=TIMESTAMP).clear(len(texts))
    for form in (*_LOG_FORMS, None):
        if not len(waiting := (times.is_null() & tidy.is_not_null()).arg_true()):
            break
        some = tidy[waiting]
        if form:
            times.scatter(waiting, some.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False))
        else:
            times.scatter(waiting, read_timestamps(some.rechunk().to_arrow()))
    return times


def _matching(texts: pl.Series, pattern: str) -> pl.Series:
    return pl.select(pl.when(texts.str.contains(pattern)).then(texts)).to_series()


def _read_iso(texts: pa.Array, arrow_type: pa.DataType) -> pl.Series | None:
    try:
        times = texts.cast(arrow_type)
    except pa.ArrowInvalid:
        return None
    return (pl.Series(times.cast(pa.int64())) // 1000).cast(TIMESTAMP)


def _read_epochs(digits: pl.Series) -> pl.Series:
    """Seconds below 1e11, then milli-, micro- and nanoseconds. In integers: a double would round nanoseconds."""
    if digits.null_count() == len(digits):
        return digits.cast(pl.Int64).cast(TIMESTAMP)
    whole, fraction = pl.col("field_0").cast(pl.Int128, strict=False), pl.col("field_1").fill_null("")
    millionths = fraction.str.head(6).str.pad_end(6, "0").cast(pl.Int128)
    micros = (
        pl.when(whole < 10**11)
        .then(whole * 10**6 + millionths)
        .when(whole < 10**14)
        .then(whole * 10**3 + millionths // 10**3)
        .when(whole < 10**17)
        .then(whole)
        .otherwise(whole // 10**3)
    )
    parts = digits.str.split_exact(".", 1).struct.unnest()
    return parts.select(pl.when(micros < _YEAR_10000).then(micros).cast(pl.Int64).cast(TIMESTAMP)).to_series()


def _read_unusual(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
