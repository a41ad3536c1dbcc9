"""The hours in which an application had far more errors than in the hours before.

It is a daily table, so that an hour which changes makes two days stale at most, and not each hour that follows it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.daily_summary import error_counts
from cx_pipeline.derived.table import DownstreamTable, Inputs
from cx_pipeline.fields.fixed_columns import ERRORS
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.read import HOUR
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.run_context import RunContext

HOURS_BEFORE = 12

_FEWEST_ERRORS = 5
_TIMES_USUAL = 2
_STANDARD_DEVIATIONS = 5
_FEWEST_ACTIVE_HOURS = 3
_FEW_EVENTS = 10

_APPLICATION = ["team_id", "applicationname"]
_SCHEMA = pl.Schema(
    {
        "hr": pl.String(),
        "applicationname": pl.String(),
        "events": pl.Int64(),
        "errors": pl.Int64(),
        "error_rate": pl.Float64(),
        "usual_errors": pl.Int64(),
        "usual_error_rate": pl.Float64(),
        "severity": pl.String(),
        "template": pl.String(),
        "message": pl.String(),
        "message_events": pl.Int64(),
    }
)


@dataclass(frozen=True, kw_only=True)
class SpikesTable(DownstreamTable):
    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        return _SCHEMA

    def write_rows(self, context: RunContext, writer: FileWriter, inputs: Inputs) -> int:
        counts, patterns = inputs.upstream, context.lake.table(self.also_reads[0]).open()
        if not patterns:
            return 0
        files = counts.files(HourRange.spanning(self.hours_read(inputs.period)))
        by_hour = counts.scan(files).group_by(HOUR, *_APPLICATION).agg(**error_counts()).collect()
        spikes = find_spikes(by_hour, [str(hour) for hour in inputs.period.hours if patterns.version(hour)])
        rows = spikes.join(_top_messages(patterns, spikes), ["hour", *_APPLICATION], "left", nulls_equal=True)
        rows = rows.with_columns(hr=pl.col("hour").str.tail(2)).sort("hr", "applicationname")
        return sum(
            writer.write(str(team), its.lazy().select(*_SCHEMA).cast(_SCHEMA))
            for (team,), its in rows.group_by("team_id")
        )


def find_spikes(counts: pl.DataFrame, hours: list[str]) -> pl.DataFrame:
    """The spikes in those hours, of rows with `hour`, `team_id`, `applicationname` and the `error_counts`.

    An hour is compared with the earlier ones in which its team had events. With none, nothing is known to be unusual.
    """
    pairs = [(hour, str(parse_hour(hour) + -back)) for hour in hours for back in range(1, HOURS_BEFORE + 1)]
    earlier = pl.DataFrame(pairs, {"hour": pl.String, "earlier": pl.String}, orient="row")
    past = counts.rename({"hour": "earlier"})
    errors, others = pl.col("errors"), pl.col("events") - pl.col("errors")
    judged = counts.filter(errors >= _FEWEST_ERRORS)
    baselines = (
        judged.select("hour", *_APPLICATION)
        .join(earlier.join(past.select("earlier", "team_id").unique(), "earlier"), ["hour", "team_id"])
        .join(past, ["earlier", *_APPLICATION], "left", nulls_equal=True)
        .group_by("hour", *_APPLICATION)
        .agg(usual_errors=_usual(errors), usual_others=_usual(others), usual_error_rate=_usual(pl.col("error_rate")))
    )
    # More traffic brings more errors. The rate alone would miss an application that logs nothing but errors.
    growth = ((others + _FEW_EVENTS) / (pl.col("usual_others") + _FEW_EVENTS)).clip(lower_bound=1)
    expected = pl.min_horizontal(pl.col("usual_error_rate") * pl.col("events"), pl.col("usual_errors") * growth)
    expected = expected.clip(lower_bound=0.5)
    # Errors that come by chance scatter by the square root of their number, so a quiet application needs more.
    return judged.join(baselines, ["hour", *_APPLICATION], nulls_equal=True).filter(
        errors >= _TIMES_USUAL * expected, errors >= expected + _STANDARD_DEVIATIONS * expected.sqrt()
    )


def _usual(values: pl.Expr) -> pl.Expr:
    """The lower median, which an incident does not move. Silent hours count only if it seldom logs."""
    of_active, of_all = (some.quantile(0.5, "lower") for some in (values, values.fill_null(0)))
    return pl.when(values.count() >= _FEWEST_ACTIVE_HOURS).then(of_active).otherwise(of_all)


def _top_messages(patterns: Snapshot, spikes: pl.DataFrame) -> pl.DataFrame:
    files = [key for hour in spikes["hour"].unique() for key in patterns.files_of(hour)]
    rows = patterns.scan(files).filter(pl.col("severity").is_in(ERRORS))
    top = rows.with_columns(HOUR).join(spikes.lazy(), ["hour", *_APPLICATION], "semi", nulls_equal=True)
    return (
        top.sort(pl.col("template").is_null(), -pl.col("events"), "severity", "template")
        .unique(["hour", *_APPLICATION], keep="first")
        .select("hour", *_APPLICATION, "severity", "template", message="example", message_events="events")
        .collect()
    )
