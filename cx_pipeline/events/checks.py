"""What is checked for each hour of `events`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from cx_pipeline.events.ledger import EventsLedger, read_ledger
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.run_context import RunContext
from cx_pipeline.table_spec import BuildResult, Check, CheckResult, share

_MOST_UNPARSED = 0.05
_MOST_OVERFLOW = 0.05


@dataclass(frozen=True)
class _Facts:
    ledger: EventsLedger
    columns: FieldColumns
    rows_by_file: dict[str, int]
    rows: int
    unparsed: int
    overflowing: int
    outside_hour: int
    without_time: int
    repeated_ids: int
    repeated_across_files: int


@lru_cache(maxsize=1)
def _facts(context: RunContext, hour: Hour, version: int) -> _Facts:
    """One reading of the hour serves all its checks. The version only keys the cache."""

    def read(selection: Selection) -> _Facts:
        ledger = read_ledger(selection.snapshot, hour)
        rows = selection.snapshot.scan(selection.files)
        by_file, totals, repeats = pl.collect_all(
            [
                rows.group_by("source_file").len(),
                rows.select(
                    rows=pl.len(),
                    unparsed=pl.col("raw_data").count(),
                    overflowing=pl.col("overflow").is_not_null().sum(),
                    outside_hour=(~pl.col("timestamp").is_between(hour.start, hour.end, closed="left")).sum(),
                    without_time=pl.col("timestamp").null_count(),
                ),
                rows.drop_nulls("logid")
                .select(id=pl.struct("team_id", "logid").hash(), file=pl.col("source_file").hash())
                .select(
                    repeated_ids=pl.len() - pl.n_unique("id"),
                    repeated_across_files=pl.col("id").xor(pl.col("file")).n_unique() - pl.n_unique("id"),
                ),
            ]
        )
        counts = totals.row(0, named=True) | repeats.row(0, named=True)
        return _Facts(ledger, selection.resolver.columns, dict(by_file.iter_rows()), **counts)

    return read_table(context.events, HourRange.of(hour), read)


def _check(
    name: str, description: str, *, means_wrong_rows: bool = False
) -> Callable[[Callable[[_Facts], CheckResult]], Check]:
    def define(judge: Callable[[_Facts], CheckResult]) -> Check:
        def evaluate(context: RunContext, result: BuildResult) -> CheckResult:
            return judge(_facts(context, result.period.hours[0], result.version))

        return Check(name, description, evaluate, means_wrong_rows)

    return define


@_check("rows_reconcile", "Each source file has as many rows here as its footer states.", means_wrong_rows=True)
def _rows_reconcile(facts: _Facts) -> CheckResult:
    expected = {entry.key: entry.rows - entry.dropped for entry in facts.ledger.files if entry.rows > entry.dropped}
    wrong = sorted({key for key, _ in expected.items() ^ facts.rows_by_file.items()})
    retained = [entry for entry in facts.ledger.files if entry.retained]
    figures = {
        "rows": facts.rows,
        "ledger_rows": facts.ledger.rows,
        "retained_files": len(retained),
        "retained_rows": sum(entry.rows - entry.dropped for entry in retained),
        "skipped_files": len(facts.ledger.skipped),
    }
    if wrong:
        return CheckResult(False, f"The rows of {len(wrong)} files differ from the ledger, first {wrong[0]}.", figures)
    summary = f"{facts.rows:,} rows from {len(expected):,} files, {len(retained):,} of them retained"
    return CheckResult(True, f"{summary}; {len(facts.ledger.skipped):,} files skipped.", figures)


@_check("unparsed_payloads", f"At most {_MOST_UNPARSED:.0%} of the payloads are not JSON objects.")
def _unparsed_payloads(facts: _Facts) -> CheckResult:
    part = share(facts.unparsed, facts.rows)
    summary = f"{facts.unparsed:,} payloads ({part:.1%}) are in raw_data. A classifier can parse them."
    return CheckResult(part <= _MOST_UNPARSED, summary, {"unparsed": facts.unparsed, "share": part})


@_check("schema_drift", f"No field took a second kind, and at most {_MOST_OVERFLOW:.0%} of the events use `overflow`.")
def _schema_drift(facts: _Facts) -> CheckResult:
    columns, new = facts.columns, facts.ledger.new_columns
    siblings = [name for name in new if next(iter(columns.of_path(columns.by_name[name].path).values())) != name]
    part = share(facts.overflowing, facts.rows)
    summary = f"{len(new) - len(siblings):,} new fields; {part:.1%} of events use overflow."
    if siblings:
        changed = ", ".join(f"{columns.by_name[name].path} (see {name})" for name in siblings[:5])
        summary = f"Values of a second kind arrived in {changed}. {summary}"
    figures: dict[str, int | float | str] = {
        "new_fields": len(new) - len(siblings),
        "new_siblings": ", ".join(siblings[:50]),
        "overflow_share": part,
    }
    return CheckResult(not siblings and part <= _MOST_OVERFLOW, summary, figures)


@_check("repeated_logid", "No two events of a team share a `logid`.")
def _repeated_logid(facts: _Facts) -> CheckResult:
    summary = f"{facts.repeated_ids:,} events repeat a logid."
    if facts.repeated_across_files:
        summary += (
            f" {facts.repeated_across_files:,} repeat one from another file. If the archive is merging files, "
            "both copies count until the old files are gone."
        )
    figures = {"repeated": facts.repeated_ids, "across_files": facts.repeated_across_files}
    return CheckResult(not facts.repeated_ids, summary, figures)


@_check("timestamps_in_hour", "Every event has a time, and it lies in the hour of its folder.")
def _timestamps_in_hour(facts: _Facts) -> CheckResult:
    summary = f"{facts.outside_hour:,} events lie outside the hour, and {facts.without_time:,} have no readable time."
    figures = {"outside_hour": facts.outside_hour, "without_time": facts.without_time}
    return CheckResult(not facts.outside_hour and not facts.without_time, summary, figures)


EVENTS_CHECKS = (_rows_reconcile, _unparsed_payloads, _schema_drift, _repeated_logid, _timestamps_in_hour)
