"""Tables that take in a late file without computing the rest of the hour again."""

import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import msgspec
import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.table import DerivedTable, DownstreamLedger, Inputs
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.flatten.streaming import batches, lazy_frames
from cx_pipeline.hours import team_of
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.growth import Gain, Growth, files_to_merge
from cx_pipeline.lake.transaction import Update
from cx_pipeline.lake.versions import files_mark
from cx_pipeline.run_context import RunContext

_FEW_BYTES = 8 << 20
_MANY_BYTES = 256 << 10
_GROUP_ROWS, _GROUP_BYTES = 16_384, 512 << 10  # of a row group, compressed


class _UpstreamLedger(msgspec.Struct):
    """What the ledgers of `events` and of a classifier have in common."""

    growth: Growth = Growth()


class GrowingTable(DerivedTable):
    """When upstream has only gained rows, just those are transformed, and joined with the table's present rows."""

    def adds_up(self, schema: Mapping[str, pl.DataType]) -> bool:
        return True

    @property
    def groups(self) -> Sequence[str] | None:
        """The columns that tell its rows apart. None if the rows of several results stand side by side as they are."""
        return None

    def combined(self, results: pl.LazyFrame) -> pl.LazyFrame:
        """Makes one result of several of `transform`."""
        return results

    def write(self, context: RunContext, plan: Inputs) -> Update | None:
        with suppress(FileVanishedError, LakeError):  # what is lost or damaged is made again with all the rest
            if self._may_grow(context, plan):
                ledger = self.table(context).ledger(plan.period, plan.base, DownstreamLedger)
                if ledger.settings_digest == self.digest and (gain := _upstream_gain(plan, ledger)):
                    return self._grow(context, replace(plan, counts=Counter(ledger.counts)), ledger, gain)
        return super().write(context, plan)

    def write_part(self, context: RunContext, writer: FileWriter, inputs: Inputs, keys: list[str]) -> int | None:
        if not self.adds_up(self._schema(context)):
            return None
        return self.write_team(context, writer, TeamRows(inputs.upstream, keys), inputs)

    def _write_whole(self, context: RunContext, writer: FileWriter, rows: TeamRows, inputs: Inputs) -> int:
        if self.groups is not None:
            return writer.write(team_of(rows.files[0]), self._result(context, rows, inputs))
        parts, rest = inputs.parts_of(rows.files)
        writer.adopt([file for part in parts for file in part.files])
        own = self.write_team(context, writer, replace(rows, files=rest), inputs) if rest else 0
        return own + sum(part.rows for part in parts)

    def _result(self, context: RunContext, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        """`transform`, with what parts have worked out already."""
        parts, rest = inputs.parts_of(rows.files)
        if not parts:
            return self.transform(rows, inputs)
        ready = self.table(context).snapshot.scan([file.key for part in parts for file in part.files])
        others = [self.transform(replace(rows, files=rest), inputs)] if rest else []
        return self.combined(pl.concat([ready.select(list(self._schema(context))), *others]))

    def _may_grow(self, context: RunContext, plan: Inputs) -> bool:
        if plan.force or not plan.base or self.table(context).snapshot.was_edited(plan.period):
            return False
        return self.adds_up(self._schema(context)) and not self.is_retyped(context)

    def merge(self, context: RunContext, writer: FileWriter, keys: list[str]) -> None:
        """Writes some of one team's files as one."""
        writer.write(team_of(keys[0]), writer.table.snapshot.scan(keys).select(list(self._schema(context))))

    def _grow(self, context: RunContext, plan: Inputs, ledger: DownstreamLedger, gain: Gain) -> Update:
        own = self.table(context).snapshot
        stored, rows, added = own.files_of(plan.period), ledger.rows, list[str]()
        replaced: dict[str, list[str]] = {}
        with (
            FileWriter(own.table, plan.period, plan.base) as writer,
            explained_engine_errors(plan.upstream.table.store.url),
        ):
            for team in sorted(set(map(team_of, gain.data_files))):
                old, upstream = ([key for key in keys if team_of(key) == team] for keys in (stored, gain.data_files))
                gained, start = TeamRows(plan.upstream, upstream, gain.source_files), len(writer.written)
                if self.groups is None:
                    rows += self._write_whole(context, writer, gained, plan)
                    added += (new := writer.keys_from(start))
                    if old := files_to_merge({key: own.size(key) for key in old}, len(new)):
                        self.merge(context, writer, old)
                    start += len(new)
                else:
                    rows += self._write_combined(context, writer, old, gained, plan)
                replaced |= dict.fromkeys(old, writer.keys_from(start))
        held = {*stored, *writer.keys_from(0)} - replaced.keys()
        own_gain = Gain(files_mark(stored), gain.source_files, added)
        growth = ledger.growth.after(own_gain, replaced, held) if self.groups is None else Growth(files_mark(held))
        return self._update(plan, writer, list(replaced), rows, growth)

    def _write_combined(
        self, context: RunContext, writer: FileWriter, old: list[str], gained: TeamRows, plan: Inputs
    ) -> int:
        """Returns how many rows the team has gained."""
        own, team, new = writer.table.snapshot, team_of(gained.files[0]), self._result(context, gained, plan)
        present, size = own.scan(old).select(list(self._schema(context))), sum(map(own.size, old))
        before: int = own.scan(old).select(pl.len()).collect().item()
        if self.groups and size > _MANY_BYTES and sum(map(plan.upstream.size, gained.files)) < _FEW_BYTES:
            group_rows = min(_GROUP_ROWS, 1 + before * _GROUP_BYTES // size)
            return writer.write(team, self._with_few_more(present, new, self.groups), group_rows) - before
        return writer.write(team, self.combined(pl.concat([present, new]))) - before

    def _with_few_more(self, old: pl.LazyFrame, gained: pl.LazyFrame, groups: Sequence[str]) -> pl.LazyFrame:
        """The groups that the new rows do not touch are only copied."""
        few = gained.collect()
        group = reduce(operator.xor, (pl.col(name).hash(seed) for seed, name in enumerate(groups)))
        is_touched = group.is_in(few.select(group).to_series().implode()).alias("is touched")

        def frames() -> Iterator[pl.DataFrame]:
            touched = []
            for batch in batches(old.with_columns(is_touched)):
                mask = batch.drop_in_place("is touched")
                touched.append(batch.filter(mask))
                yield batch.filter(~mask)
            yield from batches(self.combined(pl.concat([*touched, few]).lazy()))

        return lazy_frames(frames, few.schema)


def _upstream_gain(plan: Inputs, ledger: DownstreamLedger) -> Gain | None:
    upstream, period = plan.upstream, plan.period
    growth = upstream.table.ledger(period, upstream.version(period), _UpstreamLedger).growth
    return growth.since(ledger.upstream_files, upstream.files_of(period))
