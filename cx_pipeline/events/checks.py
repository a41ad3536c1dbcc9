"""What is checked for each hour of `events`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from cx_pipeline.events.ledger import EventsLedger, read_ledger
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.flatten.streaming import batches
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.run_context import RunContext
from cx_pipeline.storage.spill import in_parts
from cx_pipeline.table_spec import BuildResult, Check, CheckResult, share

_MOST_UNPARSED = 0.05
_MOST_OVERFLOW = 0.05


@dataclass(frozen=True)
class _Facts:
    ledger: EventsLedger
    columns: FieldColumns
    values: dict[str, int]
    """For each sibling column, and each column with a twin in another letter case, that the hour uses."""
    rows_by_file: dict[str, int]
    rows: int
    unparsed: int
    overflowing: int
    outside_hour: int
    without_time: int
    repeated_ids: int


@lru_cache(maxsize=1)
def _facts(context: RunContext, hour: Hour, version: int) -> _Facts:
    """One reading of the hour serves all its checks. The version only keys the cache."""

    def read(selection: Selection) -> _Facts:
        ledger = read_ledger(selection.snapshot, hour)
        rows = selection.snapshot.scan(selection.files)
        columns, held = selection.snapshot.field_columns, selection.field_columns
        twins = {path for paths in _case_twins(columns) for path in paths}
        watched = [name for name in held if not columns.plain_field(name) or columns.by_name[name].path in twins]
        values, by_file, totals = pl.collect_all(
            [
                rows.select(pl.len(), *(pl.col(name).count() for name in watched)),
                rows.group_by("source_file").len(),
                rows.select(
                    rows=pl.len(),
                    unparsed=pl.col("raw_data").count(),
                    overflowing=pl.col("overflow").is_not_null().sum(),
                    outside_hour=(~pl.col("timestamp").is_between(hour.start, hour.end, closed="left")).sum(),
                    without_time=pl.col("timestamp").null_count(),
                ),
            ]
        )
        ids = batches(rows.filter(pl.col("logid") != "").select(id=pl.col("team_id").hash(1) ^ pl.col("logid").hash()))
        return _Facts(
            ledger,
            columns,
            {name: values[name].item() for name in watched if values[name].item()},
            dict(by_file.iter_rows()),
            repeated_ids=sum(len(part) - part["id"].n_unique() for part in in_parts(ids, ["id"])),
            **totals.row(0, named=True),
        )

    return read_table(context.events, HourRange.of(hour), read)


def _case_twins(columns: FieldColumns) -> list[list[str]]:
    spellings = defaultdict(list)
    for path in columns.paths:
        spellings[path.lower()].append(path)
    return [paths for paths in spellings.values() if len(paths) > 1]


def _check(
    name: str, description: str, *, means_wrong_rows: bool = False
) -> Callable[[Callable[[_Facts], CheckResult]], Check]:
    def define(judge: Callable[[_Facts], CheckResult]) -> Check:
        def evaluate(context: RunContext, result: BuildResult) -> CheckResult:
            return judge(_facts(context, result.period.hours[0], result.version))

        return Check(name, description, evaluate, means_wrong_rows)

    return define


@_check(
    "rows_reconcile",
    "Each source file has as many rows here as its footer states, less those dropped or erased.",
    means_wrong_rows=True,
)
def _rows_reconcile(facts: _Facts) -> CheckResult:
    expected = {entry.key: entry.held for entry in facts.ledger.files if entry.held}
    wrong = sorted({key for key, _ in expected.items() ^ facts.rows_by_file.items()})
    retained = [entry for entry in facts.ledger.files if entry.retained]
    figures = {
        "rows": facts.rows,
        "ledger_rows": facts.ledger.rows,
        "retained_files": len(retained),
        "retained_rows": sum(entry.held for entry in retained),
        "dropped_events": (removed := sum(entry.removed for entry in facts.ledger.files)),
        "skipped_files": len(facts.ledger.skipped),
    }
    if wrong:
        return CheckResult(False, f"The rows of {len(wrong)} files differ from the ledger, first {wrong[0]}.", figures)
    privacy = f" {removed:,} events were dropped or erased." if removed else ""
    summary = f"{facts.rows:,} rows from {len(expected):,} files, {len(retained):,} of them retained"
    return CheckResult(True, f"{summary}; {len(facts.ledger.skipped):,} files skipped.{privacy}", figures)


@_check("unparsed_payloads", f"At most {_MOST_UNPARSED:.0%} of the payloads are not JSON objects.")
def _unparsed_payloads(facts: _Facts) -> CheckResult:
    part = share(facts.unparsed, facts.rows)
    summary = f"{facts.unparsed:,} payloads ({part:.1%}) are in raw_data. A classifier can parse them."
    return CheckResult(part <= _MOST_UNPARSED, summary, {"unparsed": facts.unparsed, "share": part})


@_check(
    "schema_drift",
    f"No field has a second kind or spelling, and at most {_MOST_OVERFLOW:.0%} of the events use `overflow`.",
)
def _schema_drift(facts: _Facts) -> CheckResult:
    columns, new = facts.columns, facts.ledger.new_columns
    used = {name: columns.by_name[name] for name in facts.values}
    siblings = [
        name
        for name, (path, kind) in used.items()
        if (plain := columns.plain(path)) and plain.name != name and {plain.field.kind, kind} != {"long", "double"}
    ]
    twins = [paths for paths in _case_twins(columns) if any(field.path in paths for field in used.values())]
    part, new_fields = share(facts.overflowing, facts.rows), sum(bool(columns.plain_field(name)) for name in new)
    summary = f"{new_fields:,} new fields; {part:.1%} of events use overflow."
    if twins:
        summary = f"Only letter case tells apart {'; '.join(' and '.join(paths) for paths in twins[:5])}. {summary}"
    if siblings:
        changed = ", ".join(f"{used[name].path} ({facts.values[name]:,} in {name})" for name in siblings[:5])
        summary = f"Values of a second kind are in {changed}. {summary}"
    figures: dict[str, int | float | str] = {
        "new_fields": new_fields,
        "siblings": ", ".join(siblings[:50]),
        "overflow_share": part,
    }
    return CheckResult(not siblings and not twins and part <= _MOST_OVERFLOW, summary, figures)


@_check("repeated_logid", "No two events of a team share a `logid`.")
def _repeated_logid(facts: _Facts) -> CheckResult:
    summary = f"{facts.repeated_ids:,} events repeat a logid."
    if overlapping := sum(facts.ledger.overlaps.values()):
        summary += (
            f" {overlapping:,} events are in two source files. If the archive is merging files, "
            "both copies count until the old files are gone."
        )
    figures = {"repeated": facts.repeated_ids, "across_files": overlapping}
    return CheckResult(not facts.repeated_ids and not overlapping, summary, figures)


@_check("timestamps_in_hour", "Every event has a time, and it lies in the hour of its folder.")
def _timestamps_in_hour(facts: _Facts) -> CheckResult:
    summary = f"{facts.outside_hour:,} events lie outside the hour, and {facts.without_time:,} have no readable time."
    figures = {"outside_hour": facts.outside_hour, "without_time": facts.without_time}
    return CheckResult(not facts.outside_hour and not facts.without_time, summary, figures)


EVENTS_CHECKS = (_rows_reconcile, _unparsed_payloads, _schema_drift, _repeated_logid, _timestamps_in_hour)
