from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from cx_pipeline.errors import UsageError
from cx_pipeline.hours import Hour, HourRange, parse_hour, parse_period


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-28T08",
        "2026-03-28-08:00",
        " 2026-03-28 08 ",
        "2026-03-28T08:00:00Z",
        datetime(2026, 3, 28, 8, 59, tzinfo=UTC),
        datetime(2026, 3, 28, 10, 30, tzinfo=timezone(timedelta(hours=2))),
    ],
)
def test_ways_to_write_an_hour(written):
    hour = parse_hour(written)
    assert (str(hour), hour.partition_key) == ("2026-03-28T08", "2026-03-28-08:00")


@pytest.mark.parametrize(
    "written", ["2026-03-28T24", "2026-02-30T01", "28/03/2026", "2026-03-28T08:61", "2026-03-28", ""]
)
def test_what_is_no_hour_is_refused(written):
    with pytest.raises(UsageError, match="hour"):
        parse_hour(written)


@pytest.mark.parametrize(
    ("start", "end", "first", "last", "count"),
    [
        ("2026-03-28", date(2026, 3, 28), "2026-03-28T00", "2026-03-28T23", 24),
        ("2026-03-28T22", "2026-03-29T01", "2026-03-28T22", "2026-03-29T01", 4),
        ("2026-03-28T23", "2026-03-29", "2026-03-28T23", "2026-03-29T23", 25),
    ],
)
def test_both_ends_of_a_range_are_inclusive(start, end, first, last, count):
    hours = HourRange.between(start, end)
    listed = list(hours)
    assert (str(listed[0]), str(listed[-1]), len(listed)) == (first, last, count)
    for period in [listed[0] + offset for offset in range(-30, 60)] + [
        parse_period(f"2026-03-{day}") for day in range(27, 31)
    ]:
        assert hours.holds_folder(*period.partition.values()) == (period in hours) == bool({*period.hours} & {*listed})


def test_last_includes_the_running_hour():
    before = Hour.running()
    hours = list(HourRange.latest("3h"))
    assert len(hours) == 3
    assert before <= hours[-1] <= Hour.running()


def test_a_backward_range_is_refused():
    for start, end in ("2026-03-29", "2026-03-28"), ("2026-03-28T08:30", "2026-03-28T08:29"):
        with pytest.raises(UsageError, match="Swap"):
            HourRange.between(start, end)


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-28T08:30",
        "2026-03-28t08:30:00z",
        '"2026-03-28T08:30:00.000000000Z"',
        "2026-03-28 08:30:00,000",
        "2026-03-28 08:30:00 UTC",
        "2026-03-28 08:30:00 +0000 UTC",
        "2026-03-28T14:00:00+05:30",
        "2026-03-27 23:30:00 -0900",
        "2026-03-28 10:30 GMT+02",
        "20260328T083000Z",
    ],
)
def test_ways_to_write_a_time(written):
    hour, time = parse_hour("2026-03-28T08"), datetime(2026, 3, 28, 8, 30, tzinfo=UTC)
    assert HourRange.between(written, written) == HourRange(hour, hour, time, time)


def test_minutes_count_back_from_now():
    before, hours = datetime.now(UTC), HourRange.latest("90m")
    assert before <= hours.since + timedelta(minutes=90) <= datetime.now(UTC)
    assert hours.first == Hour.containing(hours.since)
