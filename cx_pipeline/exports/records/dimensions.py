"""Turns values into `name=value` folders."""

import re
import time
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from operator import floordiv
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from cx_pipeline.errors import CxError, SettingsError
from cx_pipeline.exports.records.decoding import RecordErrors
from cx_pipeline.exports.schema.codec import RecordError, is_number, wrong_type
from cx_pipeline.exports.schema.times import iso_seconds, seconds_a_unit
from cx_pipeline.hours import EPOCH, ONE_HOUR
from cx_pipeline.settings.exports import DimensionSettings, ExportSettings

MAX_PARTITION_BYTES = 200  # with its suffix, the path must fit in one file name in batch_dir
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9!\-_.'()]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DAY = 86_400
_FAR_BEYOND_ANY_DATE = 10**100
_SECONDS_BY_DIRECTIVE = {
    **dict.fromkeys("aAbBCdDeFgGhjmntuUVwWxyYzZ%", _DAY),
    **dict.fromkeys("HIklpP", 3600),
    **dict.fromkeys("MR", 60),
    **dict.fromkeys("cfrsSTX", 1),
}
"""How long each strftime directive keeps its text."""


class RunawayDimensionError(CxError):
    """A dimension has so many values that each file would hold next to nothing."""


class Dimension:
    def __init__(self, dimension: DimensionSettings, export: ExportSettings, column: pa.DataType | None = None) -> None:
        """`column` is the type of the record's field that it reads. A time there has a unit of its own."""
        self._name = dimension.name
        self._missing = _HIVE_NULL if export.hive_compatible else "UNKNOWN"
        self._limit = export.max_dimension_values
        self._seen: set[str] = set()
        self._counting_since = time.monotonic()
        # A leading "!" asks Lua for UTC, the only zone here.
        self._format = dimension.dateformat and dimension.dateformat.removeprefix("!")
        self._period = _period(self._format or "")
        # From the decimal spelling: the double nearest to 1e-9 would put the last instants of an hour in the next.
        unit = Fraction(repr(dimension.scaling_factor))
        if column is not None and pa.types.is_temporal(column):
            unit = seconds_a_unit(column)
        self._periods_per_unit = unit / self._period

    def folders(self, values: list[Any]) -> tuple[list[str], RecordErrors]:
        """Each distinct value is rendered once."""
        keys = self._keys(values)
        folders, refused = {}, {}
        for key in set(keys):
            try:
                text = self._text(key)[:MAX_PARTITION_BYTES]  # a longer value is rejected anyway, so this saves memory
                folders[key] = f"{self._name}={_NOT_PLAIN.sub(_encoded, text)}"
            except RecordError as error:
                folders[key], refused[key] = "", RecordError(f"dimension {self._name}: {error.reason}", self._name)
        self._count(set(folders.values()) - {""})
        errors = {index: refused[key] for index, key in enumerate(keys) if key in refused} if refused else {}
        return list(map(folders.__getitem__, keys)), errors

    def _keys(self, values: list[Any]) -> list[Any]:
        """A hashable key for each value. With a dateformat, a number becomes the count of periods since the epoch."""
        kinds = set(map(type, values))
        if not self._format:
            return values if kinds <= {str, int, type(None)} else list(map(_scalar_text, values))
        if kinds == {int} and self._periods_per_unit.numerator == 1:
            return list(map(floordiv, values, repeat(self._periods_per_unit.denominator)))
        return list(map(self._time_key, values))

    def _time_key(self, value: Any) -> int | str | None:
        if isinstance(value, str) and (seconds := iso_seconds(value)) is not None:
            return seconds // self._period
        return self._periods(value) if is_number(value) else _scalar_text(value)

    def _periods(self, number: Any) -> int:
        bounded = max(-_FAR_BEYOND_ANY_DATE, min(number, _FAR_BEYOND_ANY_DATE))
        top, bottom = (bounded if isinstance(bounded, int) else float(bounded)).as_integer_ratio()
        return int(top * self._periods_per_unit.numerator // (bottom * self._periods_per_unit.denominator))

    def _text(self, key: str | int | None) -> str:
        if key is None:
            return self._missing
        if not self._format:
            if key == _HIVE_NULL:  # they decode a folder's name before they compare it
                raise RecordError(f"readers would take the text {_HIVE_NULL} for a null")
            return str(key)
        if isinstance(key, str):
            raise wrong_type("a time as a number or ISO text", key)
        try:
            moment = EPOCH + timedelta(seconds=key * self._period)
        except OverflowError:
            raise RecordError("the time is outside the years 1 to 9999; check scaling_factor") from None
        # C's %s would apply the machine's zone.
        return moment.strftime(re.sub("%.", lambda m: str(key) if m[0] == "%s" else m[0], self._format))

    def _count(self, folders: set[str]) -> None:
        if time.monotonic() - self._counting_since > _DAY:  # in an endless stream, even dates add up
            self._seen, self._counting_since = set(), time.monotonic()
        self._seen |= folders
        if len(self._seen) > self._limit:
            raise RunawayDimensionError(
                f"The dimension {self._name} has more than {self._limit} values, such as {max(folders)[:100]}. "
                "Partition by something coarser, or raise max_dimension_values."
            )


def _encoded(character: re.Match[str]) -> str:
    """Like Hive, leaves the letters of other scripts alone: Hive and Spark decode each `%XX` as one character."""
    text = character[0]
    return text if not text.isascii() and text.isprintable() else quote(text, safe="")


def may_need_encoding(dimension: DimensionSettings) -> bool:
    # At one o'clock on the 1st, every directive that pads with a space does so.
    dateformat = dimension.dateformat and dimension.dateformat.removeprefix("!")
    return not dateformat or bool(_NOT_PLAIN.search((EPOCH + ONE_HOUR).strftime(dateformat)))


def _period(dateformat: str) -> int:
    """The seconds for which the format's text stays the same."""
    directives = re.findall(r"%[-_0^#]?(.?)", dateformat)
    if unknown := set(directives) - set(_SECONDS_BY_DIRECTIVE):
        raise SettingsError(f"dateformat has no directive %{min(unknown)}. Write, for instance, %Y-%m-%d-%H.")
    if dateformat and not directives:
        raise SettingsError(f"dateformat {dateformat!r} has no strftime directive. Write, for instance, %Y-%m-%d-%H.")
    return min((_SECONDS_BY_DIRECTIVE[directive] for directive in directives), default=1)


def _scalar_text(value: Any) -> str | None:
    """None for objects and arrays, which count as missing."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    if not is_number(value):
        return None
    text = repr(float(value) + 0.0).removesuffix(".0")
    return str(value) if isinstance(value, Decimal) and Decimal(text) != value else text
