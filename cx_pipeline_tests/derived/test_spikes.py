import random

import polars as pl
import pytest

from cx_pipeline.derived.spikes import find_spikes
from cx_pipeline.hours import parse_hour
from cx_pipeline_tests.support.archives import HOUR, event


@pytest.mark.parametrize(
    ("events", "errors", "spikes"),
    [
        ([1000] * 4, [10, 12, 90, 9], [2]),
        ([1000] * 3, [10, 90, 90], [1, 2]),
        ([1000] * 4, [0, 0, 5, 4], [2]),
        ([1000], [900], []),
        ([100] * 4, [2, 3, 8, 2], []),
        ([10**6] * 3, [10_000, 10_000, 15_000], []),
        ([2, 2, 500], [2, 2, 500], [2]),
        ([0, 0, 40], [0, 0, 40], [2]),
        ([1000, 1000, 20_000], [10, 10, 200], []),
        ([10_000, 10_000, 200], [100, 100, 100], [2]),
        ([50, 0, 0, 50, 0, 0, 50, 0, 0, 50], [50, 0, 0, 50, 0, 0, 50, 0, 0, 50], [3, 6]),
    ],
)
def test_what_is_a_spike(events, errors, spikes):
    hours = [str(parse_hour(HOUR) + n) for n in range(len(events))]
    own = pl.DataFrame(
        {
            "hour": hours,
            "events": events,
            "errors": errors,
            "applicationname": pl.Series([None] * len(hours), dtype=pl.String),
        }
    )
    other = own.with_columns(events=pl.lit(9, pl.Int64), errors=pl.lit(0, pl.Int64), applicationname=pl.lit("other"))
    counts = pl.concat([own.filter(pl.col("events") > 0), other]).with_columns(
        team_id=pl.lit("1"), error_rate=pl.col("errors") / pl.col("events")
    )
    assert sorted(map(hours.index, find_spikes(counts, hours)["hour"])) == spikes


@pytest.mark.parametrize("seed", range(2))
def test_spikes_are_the_same_in_any_order_of_building(site, ask, seed):
    hours = ["2026-03-27T22", "2026-03-27T23", "2026-03-28T00"]
    for hour, count in zip(hours, (2, 2, 50), strict=True):
        errors = [event({"msg": f"lost {n}" if n % 5 else "rare"}, severity="Error") for n in range(count)]
        site.put("a", [*errors, *[event({"msg": "slow"}, severity="Warning")] * 90], hour=hour)
        site.put("a", errors[:1] * 50, hour=hour, team="2")
    for hour in random.Random(seed).sample(hours, 3) if seed else hours[::-1]:
        site.build(hour)
    columns = "team_id", "hr", "errors", "usual_errors", "template", "message_events"
    assert site.read("spikes").select(columns).rows() == [("1", "00", 50, 2, "lost <*>", 40)]
    assert site.read("spikes", "2026-03-28T01").is_empty()
    assert ask("sql", "SELECT count(*) AS n FROM spikes", "--from", "2026-03-28T01") == [{"n": 0}]
    assert {row["state"] for row in ask("status")} == {"built"}


def test_patterns_can_cover_every_severity(site):
    site.configure("[error_patterns]\nall_severities = true")
    site.put("a", [event({"msg": f"tick {n}"}, severity=name) for n, name in enumerate(["Debug", "Debug", "odd"])])
    site.build()
    rows = site.read("error_patterns").select("severity", "template", "events").rows()
    assert rows == [("Debug", "tick <*>", 2), ("odd", "tick <*>", 1)]
