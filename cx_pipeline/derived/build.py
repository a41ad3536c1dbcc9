"""Brings one period of a derived table up to date with its upstream table."""

import time
from contextlib import suppress

import msgspec

from cx_pipeline.derived.table import DerivedTable, Inputs
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.hours import Hour, HourRange, Period
from cx_pipeline.lake.cleanup import sweep
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.retries import reopen, with_replanning
from cx_pipeline.lake.schema_changes import adopt_schema
from cx_pipeline.lake.side_files import read_ledger
from cx_pipeline.lake.table import DAILY, HOURLY, Snapshot
from cx_pipeline.lake.transaction import Transaction
from cx_pipeline.lake.versions import NO_TOKEN, was_built_from
from cx_pipeline.results import BuildResult
from cx_pipeline.run_context import RunContext


class DerivedLedger(msgspec.Struct, frozen=True):
    upstream_tokens: list[int]
    settings_digest: str
    rows: int
    counts: dict[str, int]


def build_derived(
    pipeline: RunContext, derivation: DerivedTable, period: Period, *, force: bool = False
) -> BuildResult:
    started = time.perf_counter()
    return with_replanning(lambda: _attempt(pipeline, derivation, period, force, started))


def _attempt(
    pipeline: RunContext, derivation: DerivedTable, period: Period, force: bool, started: float
) -> BuildResult:
    snapshot = derivation.table(pipeline).open()
    # Our token is read before the upstream's. The other way round, an old upstream could undo a newer commit.
    token = snapshot.token(period) if snapshot else NO_TOKEN
    upstream, upstream_tokens = _open_upstream(pipeline, derivation, period)
    fingerprint = derivation.fingerprint(upstream_tokens)
    ledger = None
    if snapshot and was_built_from(token, fingerprint) and not force:
        with suppress(FileVanishedError):
            ledger = read_ledger(snapshot.table, period, token, DerivedLedger)
    changed = ledger is None and (any(upstream_tokens) or token != NO_TOKEN)
    new_columns: list[str] = []
    if ledger is None or snapshot is None:
        built = [hour for hour, its_token in zip(period.hours, upstream_tokens, strict=True) if its_token]
        inputs = Inputs(pipeline, period, Selection(upstream, upstream.files(HourRange.of(period))), built)
        with explained_engine_errors(upstream.table.store.url):
            schema = derivation.transform(Selection(upstream, []), inputs).collect_schema()
            new_columns = [name for name in schema if snapshot is None or name not in snapshot.schema]
            snapshot = snapshot or derivation.table(pipeline).open_or_create(
                schema, DAILY if derivation.daily else HOURLY
            )
            snapshot = adopt_schema(snapshot, schema)
            ledger = DerivedLedger(upstream_tokens, derivation.digest, 0, {})
            if changed:
                with Transaction(snapshot, period, token, fingerprint) as change:
                    rows = sum(change.add(team, frame) for team, frame in derivation.frames(inputs))
                    change.remove(snapshot.files(HourRange.of(period)))
                    ledger = DerivedLedger(upstream_tokens, derivation.digest, rows, dict(inputs.counts))
                    change.commit(ledger)
                token = change.token
    files = sweep(snapshot, period, pipeline.settings.keep_replaced)
    return BuildResult(
        derivation.name,
        period,
        token,
        changed,
        rows=ledger.rows,
        files=len(files),
        bytes=sum(file.size for file in files),
        seconds=time.perf_counter() - started,
        new_columns=tuple(new_columns),
        counts=ledger.counts,
    )


def _open_upstream(pipeline: RunContext, derivation: DerivedTable, period: Period) -> tuple[Snapshot, list[int]]:
    """The upstream table, and its token for each hour of the period."""
    table = pipeline.lake.table(derivation.upstream)
    not_built = LakeError(
        f"{derivation.name} is made from {table.name}, which is not built for {period}. Build it first."
    )
    if (snapshot := table.open()) is None:
        raise not_built
    if not isinstance(period, Hour):
        tokens = table.tokens()
        # Rows newer than their tokens only make the day stale. Older ones would pass for current.
        return reopen(snapshot), [tokens.get(str(hour), NO_TOKEN) for hour in period.hours]
    token = snapshot.token(period)
    if token == NO_TOKEN and pipeline.archive.files(period):
        raise not_built
    return snapshot, [token]
