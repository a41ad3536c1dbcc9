"""Dates, times and timestamps, which a record gives as counts of their unit or as ISO text."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Any

import pyarrow as pa

from cx_pipeline.exports.schema.codec import RecordError, shown, wrong_type
from cx_pipeline.exports.schema.scalars import Integer
from cx_pipeline.hours import EPOCH

_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:[.,](\d{1,18}))? ?(Z|UTC|[-+][\d:]{2,5})?)?", re.ASCII
)
_UNITS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def iso_seconds(text: str) -> Fraction | None:
    """Since the epoch, exactly. Text without a zone is UTC."""
    if match := _ISO.fullmatch(text.upper()):
        day, clock, digits, zone = match.groups()
        with suppress(ValueError):
            moment = datetime.fromisoformat(f"{day}T{clock or '00'}{'Z' if zone in (None, 'UTC') else zone}")
            return (moment - EPOCH) // timedelta(seconds=1) + Fraction(f"0.{digits or 0}")
    return None


def seconds_a_unit(arrow_type: pa.DataType) -> Fraction:
    return Fraction(86_400) if pa.types.is_date(arrow_type) else Fraction(1, _UNITS_A_SECOND[arrow_type.unit])


class Temporal(Integer):
    def conform(self, value: Any) -> Any:
        if not isinstance(value, str):
            return super().conform(value)
        is_time_of_day = pa.types.is_time(self.arrow_type)
        if (seconds := iso_seconds(f"1970-01-01T{value}" if is_time_of_day else value)) is None:
            raise wrong_type("a whole number or ISO text", value)
        if (count := seconds / seconds_a_unit(self.arrow_type)).denominator != 1:
            raise RecordError(f"{shown(value)} would be cut in a column of {self.arrow_type}: choose a finer unit")
        return super().conform(int(count))
