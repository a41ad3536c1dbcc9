"""UTC hours and days: how users write them, and how folders and Dagster name them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Self

from cx_pipeline.errors import UsageError

ONE_HOUR = timedelta(hours=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HOUR_OR_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[Tt -](\d\d)[Zz]?|-(\d\d):00)?", re.ASCII)
_ISO_TIME = re.compile(r"(\d{4}-?\d\d-?\d\d[T ][\d:.,]+) ?(?:(?:UTC|GMT)?([-+][\d:]+)|Z|UTC|GMT)?(?: UTC)?", re.ASCII)
_DURATION = re.compile(r"(\d{1,9})\s*([smhdw])", re.ASCII | re.IGNORECASE)
_PLAIN_TEAM = re.compile(r"(?!null$)[a-z0-9][\w.-]*", re.ASCII | re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, order=True)
class Hour:
    start: datetime

    @classmethod
    def containing(cls, moment: datetime) -> Self:
        """A moment without a zone is taken as UTC."""
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return cls(moment.replace(minute=0, second=0, microsecond=0))

    @classmethod
    def running(cls) -> Self:
        return cls.containing(datetime.now(UTC))

    def __add__(self, hours: int) -> Self:
        return type(self)(self.start + hours * ONE_HOUR)

    def __sub__(self, other: Self) -> int:
        return (self.start - other.start) // ONE_HOUR

    def __str__(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        """A year's status asks for each hour's name some thirty times."""
        return f"{self.day}T{self.start:%H}"

    @property
    def day(self) -> "Day":
        return Day(self.start.date())

    @property
    def end(self) -> datetime:
        return self.start + ONE_HOUR

    @property
    def hours(self) -> list["Hour"]:
        return [self]

    @property
    def partition(self) -> dict[str, str]:
        return {"dt": str(self.day), "hr": f"{self.start:%H}"}

    @property
    def partition_key(self) -> str:
        """Dagster's name for the hour."""
        return f"{self.day}-{self.start:%H}:00"


@dataclass(frozen=True, order=True)
class Day:
    date: date

    def __str__(self) -> str:
        return self.date.isoformat()

    @property
    def hours(self) -> list[Hour]:
        return [Hour(datetime(self.date.year, self.date.month, self.date.day, hour, tzinfo=UTC)) for hour in range(24)]

    @property
    def partition(self) -> dict[str, str]:
        return {"dt": str(self)}

    @property
    def partition_key(self) -> str:
        return str(self)


Period = Hour | Day
PeriodLike = Period | datetime | date | str


def partition_folder(team: str, period: Period) -> str:
    """The folder of one team's hour or day, in the archive and in every table."""
    return "/".join(f"{name}={value}" for name, value in ({"team_id": team} | period.partition).items())


def partition_of(key: str) -> dict[str, str]:
    """The names and values of the folders in a file's key below the archive or a table."""
    return {name: value for name, _, value in (folder.partition("=") for folder in key.split("/")[:-1])}


def team_of(key: str) -> str:
    """The team of a file's key below the archive or a table."""
    return key.partition("/")[0].removeprefix("team_id=")


def have_plain_teams(keys: Iterable[str]) -> bool:
    """Whether engines read those files' teams as written. They decode `%20`, trip on `=`, and take `NULL` for none."""
    return all(_PLAIN_TEAM.fullmatch(team) for team in set(map(team_of, keys)))


def is_expired(period: Period, retention: timedelta | None) -> bool:
    return retention is not None and period.hours[-1].end <= datetime.now(UTC) - retention


def parse_period(value: PeriodLike) -> Period:
    """A time stands for its hour."""
    parsed = _parse(value)
    return Hour.containing(parsed) if isinstance(parsed, datetime) else parsed


def _parse(value: PeriodLike) -> Period | datetime:
    if isinstance(value, Hour | Day):
        return value
    if isinstance(value, datetime):
        return Hour.containing(value)
    if isinstance(value, date):
        return Day(value)
    text = str(value).strip().strip("\"'")
    problem = "Write a UTC hour as 2026-03-28T08, a day as 2026-03-28, or a time as 2026-03-28T08:30:00+02:00."
    try:
        if match := _HOUR_OR_DAY.fullmatch(text):
            hour = match[4] or match[5]
            start = datetime(int(match[1]), int(match[2]), int(match[3]), int(hour or 0), tzinfo=UTC)
            return Hour(start) if hour else Day(start.date())
        if match := _ISO_TIME.fullmatch(text.upper()):
            return datetime.fromisoformat(match[1] + (match[2] or "Z")).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        problem = f"Its {error}. {problem}" if "isoformat" not in str(error) else problem
    raise UsageError(f"{value!r} is not an hour, a day or a time. {problem}")


def parse_hour(value: PeriodLike) -> Hour:
    period = parse_period(value)
    if isinstance(period, Day):
        raise UsageError(f"{period} is a whole day. Name one UTC hour, such as {period}T08.")
    return period


def parse_duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip())
    if not match or (seconds := int(match[1]) * _SECONDS[match[2].lower()]) > 100 * 366 * _SECONDS["d"]:
        raise UsageError(f"{text!r} is not a duration of up to 100 years. Write it as 90s, 15m, 3h, 2d or 1w.")
    return timedelta(seconds=seconds)


@dataclass(frozen=True)
class HourRange:
    """Both ends are inclusive. None leaves an end open."""

    first: Hour | None = None
    last: Hour | None = None
    since: datetime | None = None
    until: datetime | None = None
    """An end that was given as a time. Rows with a `timestamp` are cut there, and all else goes by whole hours."""

    @classmethod
    def between(cls, start: PeriodLike | None, end: PeriodLike | None) -> Self:
        first = None if start is None else parse_period(start).hours[0]
        last = None if end is None else parse_period(end).hours[-1]
        ends = (None if one is None else _parse(one) for one in (start, end))
        since, until = (one if isinstance(one, datetime) else None for one in ends)
        if (first and last and first > last) or (since and until and since > until):
            raise UsageError(f"The range starts at {since or first}, after its end at {until or last}. Swap the two.")
        return cls(first, last, since, until)

    @classmethod
    def of(cls, period: Period) -> Self:
        return cls.between(period, period)

    @classmethod
    def spanning(cls, periods: Iterable[Period]) -> Self:
        """From the first of one or more periods to the last."""
        in_order = sorted(periods, key=str)
        return cls.between(in_order[0], in_order[-1])

    @classmethod
    def latest(cls, duration: str) -> Self:
        """Hours, days and weeks are whole hours, of which the running hour is one. Minutes count back from now."""
        length, now = parse_duration(duration), datetime.now(UTC)
        if not length:
            raise UsageError(f"{duration!r} is no time at all. Write 15m, 3h or 2d.")
        running = Hour.containing(now)
        if duration.strip()[-1] in "smSM":
            return cls(Hour.containing(now - length), running, since=now - length)
        return cls(running + (1 - length // ONE_HOUR), running)

    def __contains__(self, period: Period) -> bool:
        """True when any hour of the period is in the range."""
        hours = period.hours
        return (self.first is None or self.first <= hours[-1]) and (self.last is None or hours[0] <= self.last)

    def holds_folder(self, day: str, hour: str | None = None) -> bool:
        """Like `in`, for the values of `dt` and `hr`, and much quicker."""
        first, last = self._bounds
        return first <= f"{day}T{hour or 23}" and f"{day}T{hour or '00'}" <= last

    @cached_property
    def _bounds(self) -> tuple[str, str]:
        return self.names()

    def names(self, daily: bool = False) -> tuple[str, str]:
        """Bounds for comparing with the names of hours, or of days."""
        first, last = (hour and (hour.day if daily else hour) for hour in (self.first, self.last))
        return str(first or ""), str(last or "~")

    def folders(self, daily: bool = False) -> tuple[str, str]:
        """Bounds for comparing with the folders below a team's."""
        first, last = (f"dt={name.replace('T', '/hr=')}" for name in self.names(daily))
        return first, last

    def covers(self, other: "HourRange") -> bool:
        return self._bounds[0] <= other._bounds[0] and other._bounds[1] <= self._bounds[1]

    def overlaps(self, other: "HourRange") -> bool:
        return self._bounds[0] <= other._bounds[1] and other._bounds[0] <= self._bounds[1]

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first or 'the start'} to {self.last or 'now'}"

    def __iter__(self) -> Iterator[Hour]:
        if self.first is None or self.last is None:
            raise ValueError("an open range has no list of hours")
        first = self.first
        return (first + offset for offset in range(self.last - first + 1))


def joined_ranges(ranges: Iterable[HourRange]) -> list[HourRange]:
    """The fewest closed ranges that hold the same hours."""
    joined: list[tuple[Hour, Hour]] = []
    for first, last in sorted((hours.first, hours.last) for hours in ranges if hours.first and hours.last):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return [HourRange(first, last) for first, last in joined]
