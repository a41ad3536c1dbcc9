"""The fields, and kinds of a field, that first appear in the report's range."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from cx_pipeline.errors import CxError
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.query.fields import field_totals
from cx_pipeline.query.scope import Scope

_DAYS_BEFORE = 7
_FIELD = ("path", "kind")


def new_fields(scope: Scope, totals: pl.DataFrame, first: Hour) -> tuple[pl.DataFrame, str]:
    """Those of `totals` that are new, and what they were compared with. `first` is the first hour with events."""
    known, baseline = totals.filter(first_seen=str(first)), "the first hour of the range"
    if scope.hours.first:
        with suppress(CxError):  # trouble outside the range must not cost the report; the page names its baseline
            earlier = field_totals(replace(scope, hours=HourRange(first + -24 * _DAYS_BEFORE, first + -1)))
            if len(earlier):
                known, baseline = earlier, f"the {_DAYS_BEFORE} days before the range"
    new = totals.join(known, _FIELD, how="anti").with_columns(is_new_kind=pl.col("path").is_in(known["path"].implode()))
    return new.sort("is_new_kind", "events", "path", descending=[True, True, False]), baseline
